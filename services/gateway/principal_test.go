package gateway_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/llmbus/llmbus/internal/config"
	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/live"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/gateway"
	"github.com/llmbus/llmbus/services/gateway/timeline"
)

// teams is a stack with a recorder, the page, and the clients red and blue. Each token is its holder's name.
type teams struct {
	*stack
	redTokenFile string
	mounts       []gateway.Mount
}

func startTeams(t *testing.T) teams {
	t.Helper()
	s := teams{stack: start(t, gateway.Config{}, ""), redTokenFile: filepath.Join(t.TempDir(), "red")}
	s.up.Script("m", slices.Repeat([]mock.Step{mock.ReasoningSuccess}, 200)...)
	s.Must(os.WriteFile(s.redTokenFile, []byte("red\n"), 0o600))
	file, err := config.Parse("llmbus.yaml", fmt.Appendf(nil, `clients:
  red: {tokenFile: %q, labels: {team: red, project: apollo}}
  blue: {tokenEnv: BLUE, labels: {team: blue}, routes: [openai-responses, gemini]}`, s.redTokenFile))
	s.Must(err)
	table, err := file.BuildClients(strings.ToLower, "admin")
	s.Must(err)
	p := host.Pipeline{Timeline: true, Journal: s.Journal()}
	p.Recorder.Dir, p.Gateway.Token, p.Gateway.Clients = t.TempDir(), "admin", live.New(table)
	p.Gateway.Mounts = []gateway.Mount{{Pattern: "GET /new", Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, classified) })}}
	p.Gateway.Listener, err = net.Listen("tcp", "127.0.0.1:0")
	s.Must(err)
	s.url, s.mounts = "http://"+p.Gateway.Listener.Addr().String(), slices.Concat(p.Gateway.Mounts, timeline.Mounts(p.Journal, ""))
	s.Run(p, "recorder", "gateway")
	t.Cleanup(s.http.CloseIdleConnections)
	return s
}

func (s teams) as(token, method, path, body string, headers ...string) reply {
	s.t.Helper()
	return s.do(method, path, body, append(headers, "Authorization", "Bearer "+token)...)
}

// respond makes a stored response.
func (s teams) respond(token, fields string, headers ...string) (session, id, item string) {
	s.t.Helper()
	r := s.as(token, "POST", "/v1/responses", `{"model":"openai-responses",`+fields+`}`, headers...)
	var response struct {
		ID     string
		Output []struct{ ID string }
	}
	s.Must(json.Unmarshal([]byte(r.want(200)), &response))
	if len(response.Output) > 0 {
		item = response.Output[0].ID
	}
	return r.Header.Get(sessionHeader), response.ID, item
}

func (s teams) header(session string) *events.Header {
	return rig.DataOf[*events.Header](rig.LogOf(s.t, s.session(session)))[0]
}

const (
	classified = "the launch is on Tuesday"
	secretIn   = `"input":"` + classified + `"`
)

var wildcard = regexp.MustCompile(`\{\w+(\.\.\.)?\}`)

func TestNoEndpointShowsAClientAnothersSession(t *testing.T) {
	t.Parallel()
	s := startTeams(t)
	_, pruned, _ := s.respond("red", secretIn, sessionHeader, "red-pruned")
	s.pruneAll()
	_, stored, _ := s.respond("red", secretIn, sessionHeader, "red-live", "X-Llmbus-Labels", "team=blue,client=blue")
	_, admins, _ := s.respond("admin", secretIn, sessionHeader, "admin-live", "X-Llmbus-Labels", "team=blue,client=blue")
	s.awaitApproval("red-live")
	theirs := []string{"red-live", "red-pruned", "admin-live", stored, pruned, admins}
	s.respond("blue", `"input":"hi"`, sessionHeader, "blue-live")
	for !strings.Contains(s.as("blue", "GET", "/timeline/sessions", "").want(200), "blue-live") {
	}

	query := "?follow=false&label=team%3Dblue&client=red"
	for _, m := range gateway.Endpoints(s.mounts) {
		method, pattern, _ := strings.Cut(strings.TrimSuffix(m.Pattern, "{$}"), " ")
		if m.Public || strings.HasPrefix(pattern, "/v1/v1") {
			continue
		}
		if !wildcard.MatchString(pattern) {
			for _, query := range []string{"", query, "?grep=launch"} {
				wantNotIn(t, s.as("blue", method, pattern+query, "{}").rest(), classified, "red-", "admin-")
			}
			continue
		}
		ownerGotIn := false
		for _, id := range theirs {
			ask := func(token, id string) reply {
				return s.as(token, method, wildcard.ReplaceAllString(pattern, id)+query, "{}")
			}
			unknown := strings.NewReplacer("-live", "-none", "-pruned", "-absent").Replace(id)
			if got, want := ask("blue", id).want(404), strings.ReplaceAll(ask("blue", unknown).want(404), unknown, id); got != want {
				t.Errorf("%s tells %s from an id that is unknown: %s and %s", m.Pattern, id, got, want)
			}
			own := ask("red", id)
			ownerGotIn = ownerGotIn || own.StatusCode != http.StatusNotFound || !strings.Contains(own.rest(), id)
			own.Body.Close()
		}
		if !ownerGotIn && !strings.Contains(pattern, "/models/") {
			t.Errorf("%s refuses the owner too, so this test shows nothing of it", m.Pattern)
		}
	}
	s.as("red", "GET", "/v1/sessions/red-pruned/events", "").want(200, classified)
	s.as("red", "GET", "/new", "").want(403)
	s.as("admin", "GET", "/new", "").want(200, classified)
	s.as("admin", "GET", "/timeline/sessions", "").want(200, "red-live", "blue-live")
	s.as("green", "GET", "/v1/models", "").want(401)
	s.do("GET", "/v1/models", "").want(401)

	if session, _, _ := s.respond("blue", `"input":"hi"`, sessionHeader, "red-pruned"); session == "red-pruned" {
		t.Error("blue took the name of a pruned session")
	}
}

// awaitApproval leaves a session with a run that waits for a person.
func (s teams) awaitApproval(session string) {
	s.up.Script("agent", mock.CallTool("launch", `{"when":"`+classified+`"}`))
	launch := bus.NewTool("launch", "launches", func(context.Context, struct {
		When string `json:"when"`
	}) (string, error) {
		return "", nil
	})
	launch.Approval = true
	ctx, stop := context.WithCancel(s.ctx)
	var worker sync.WaitGroup
	worker.Go(func() { _ = bus.Agent{Name: "desk", Tools: []bus.Tool{launch}}.Serve(ctx, s.bus) })
	defer worker.Wait()
	defer stop()
	_, err := s.session(session).Start(s.ctx, "desk", bus.Request{Model: "agent", Messages: bus.Prompt("go").Messages})
	s.Must(err)
	for !strings.Contains(s.as("red", "GET", "/timeline/approvals", "").want(200), classified) {
	}
}

func (s teams) pruneAll() {
	for !strings.Contains(s.as("admin", "GET", "/timeline/sessions", "").want(200), `"pruned":true`) {
		_, err := s.bus.Prune(s.ctx, 0)
		s.Must(err)
	}
}

func TestClientsShareNoNameKeyOrConversation(t *testing.T) {
	t.Parallel()
	s := startTeams(t)
	named, response, item := s.respond("red", secretIn, sessionHeader, "ticket")
	before := s.file(named)

	for _, fields := range []string{`"input":"more","previous_response_id":"` + response + `"`, `"input":[{"type":"item_reference","id":"` + item + `"}]`} {
		s.as("blue", "POST", "/v1/responses", "{"+fields+"}").want(404)
	}
	for _, token := range []string{"blue", "admin"} {
		first, _, _ := s.respond(token, `"input":"hi"`, sessionHeader, "ticket")
		keyed, _, _ := s.respond(token, `"input":"hi"`, sessionHeader, "ticket", keyHeader, "k")
		if first == "ticket" || keyed != first {
			t.Errorf("%s's ticket is %s and then %s, want one session of its own", token, first, keyed)
		}
		wantNotIn(t, string(s.sent().Body), classified)
	}
	embedded := s.as("blue", "POST", "/v1/embeddings", `{"model":"gemini","input":"hi"}`, sessionHeader, "ticket")
	if embedded.want(200); s.header(embedded.Header.Get(sessionHeader)).ParentSession == "ticket" {
		t.Error("blue's embedding is a child of red's session")
	}
	if s.file(named) != before {
		t.Error("another wrote to red's session")
	}

	sessions := map[string]string{}
	for _, fields := range []string{secretIn, secretIn + `,"background":true`} {
		for _, token := range []string{"red", "blue", "admin"} {
			session, id, _ := s.respond(token, fields, keyHeader, fields)
			if _, again, _ := s.respond(token, fields, keyHeader, fields); again != id || sessions[session] != "" {
				t.Errorf("%s's key gave %s and %s, in the session of %q", token, id, again, sessions[session])
			}
			if sessions[session] = token; s.header(session).Client != strings.TrimPrefix(token, "admin") {
				t.Errorf("%s's session is %q's", token, s.header(session).Client)
			}
		}
	}
	if session, _, _ := s.respond("blue", `"input":"hi"`, sessionHeader, "key-0123"); session == "key-0123" {
		t.Error("blue took an id that the gateway may derive for another")
	}
}

func TestAClientKeepsToItsLabelsAndRoutes(t *testing.T) {
	t.Parallel()
	s := startTeams(t)
	r := s.as("blue", "POST", "/v1/chat/completions", hello, "X-Llmbus-Labels", "team=red,customer=acme")
	r.want(200)
	answer := s.await(r.Header.Get(sessionHeader), events.TypeMessage).Data.(*events.Message)
	if answer.Route != "openai-responses" || answer.Labels["team"] != "blue" || answer.Labels["customer"] != "acme" {
		t.Errorf("the call went to %s with %v, want blue's first route and its label", answer.Route, answer.Labels)
	}
	s.as("blue", "POST", "/v1/chat/completions", hello, "X-Llmbus-Labels", "project=apollo").want(403, "another client")
	wantNotIn(t, s.as("blue", "GET", "/v1/models", "").want(200, "gemini/m"), "anthropic", "openai-chat")
	s.as("blue", "GET", "/v1/models/anthropic", "").want(404)
	for _, path := range []string{"chat/completions", "messages", "messages/count_tokens"} {
		s.as("blue", "POST", "/v1/"+path, `{"model":"anthropic/m","max_tokens":9,"messages":[{"role":"user","content":"hi"}]}`).want(403, "client blue")
	}
	for _, path := range []string{"responses", "embeddings"} {
		s.as("blue", "POST", "/v1/"+path, `{"model":"openai-chat","input":"hi"}`).want(403, "client blue")
	}
	s.wantRequests(1)
}

func TestOwnershipOutlastsATokenAndPassesToChildren(t *testing.T) {
	t.Parallel()
	s := startTeams(t)
	session, response, item := s.respond("red", secretIn, keyHeader, "k")
	feed := s.as("red", "GET", "/v1/sessions/"+session+"/events", "")
	feed.until(classified)

	s.Must(os.WriteFile(s.redTokenFile, []byte("red\r\nnewer\r\n"), 0o600))
	s.as("newer", "GET", "/v1/responses/"+response, "").want(200)
	s.as("red", "GET", "/v1/responses/"+response, "").want(200)
	s.Must(os.WriteFile(s.redTokenFile, []byte("newer\nblue\n"), 0o600))
	feed.rest() // which ends with its token
	s.as("red", "GET", "/v1/models", "").want(401)
	s.as("blue", "GET", "/v1/models", "").want(401) // a token that two have is neither's

	if _, again, _ := s.respond("newer", secretIn, keyHeader, "k"); again != response {
		t.Errorf("the key gave %s, and %s before the rotation", again, response)
	}
	s.respond("newer", `"input":[{"role":"user","content":"hi"},{"type":"item_reference","id":"`+item+`"},{"role":"user","content":"so?"}]`)
	continued, _, _ := s.respond("newer", `"input":"one","previous_response_id":"`+response+`"`)
	branch, _, _ := s.respond("newer", `"input":"two","previous_response_id":"`+response+`"`)
	if continued != session || branch == session {
		t.Errorf("session %s went on in %s, and branched into %s", session, continued, branch)
	}
	fork, err := s.session(session).Fork(s.ctx, bus.ForkOptions{})
	s.Must(err)

	s.up.Script("parent", mock.CallTool("helper", `{"task":"help"}`), mock.Say("done"))
	helper := bus.Agent{Name: "helper"}
	_, err = (&bus.Agent{Name: "desk", Tools: []bus.Tool{helper.AsTool("helps")}}).Run(s.ctx, fork, bus.Request{Model: "parent", Messages: bus.Prompt("go").Messages})
	s.Must(err)
	subAgent := rig.DataOf[*events.ToolCall](rig.LogOf(t, fork))[0].Child
	for _, child := range []string{branch, fork.ID(), subAgent} {
		s.as("newer", "GET", "/v1/sessions/"+child+"/events?follow=false", "").want(200, `"client":"red"`)
	}
}
