//go:build unix

package format

import (
	"archive/zip"
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/bustest"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

// The data directory is an archive because it has empty folders and a $ in a name. Its sessions are:
//
//	tools     labels, a cut stream and its retry, a tool call with signed reasoning, its result, an answer
//	fork      a fork of tools, and a turn of its own
//	replaced  a call with the id "first", a failed call, a history/replace, an event of the agent's own
//	large     a prompt that is in the object store
//	pruned    only a tombstone and a file
//	waiting   a call that was throttled, and has yet to be retried
//
// The session file is that of tools.
const (
	dataDirectory1 = "testdata/1/data.zip"
	sessionFile1   = "testdata/1/session.jsonl"
)

var sessions1 = []string{"tools", "fork", "replaced", "large", "pruned", "waiting"}

func askForWeather(ctx context.Context, session *bus.Session) (bus.Outcome, error) {
	type place struct {
		City string `json:"city"`
	}
	weather := bus.NewTool("get_weather", "Today's weather", func(_ context.Context, p place) (string, error) { return "21 °C in " + p.City, nil })
	req := bus.Prompt("Do I need a coat in Lisbon?")
	req.System, req.Labels = "Be brief.", map[string]string{"ticket": "42"}
	return bus.Agent{Tools: []bus.Tool{weather}}.Run(ctx, session, req)
}

// openFormat1 returns a copy of the data directory, and each session's file as it was written.
func openFormat1(t *testing.T) (*site, map[string]string) {
	s := newSite(t, mock.Config{Script: []mock.Step{mock.Say("continued")}, RepeatLast: true})
	archive, err := zip.OpenReader(dataDirectory1)
	s.must(err)
	defer archive.Close()
	s.must(os.CopyFS(s.data, archive))
	files := map[string]string{}
	for _, id := range sessions1 {
		files[id] = s.file(id)
	}
	return s, files
}

func (s *site) path(session string) string {
	s.t.Helper()
	paths, _ := filepath.Glob(filepath.Join(s.data, "sessions", "llmbus", "*", session, "*"))
	if len(paths) != 1 {
		s.t.Fatalf("the files of %s: %v", session, paths)
	}
	return paths[0]
}

func (s *site) file(session string) string {
	s.t.Helper()
	text, err := os.ReadFile(s.path(session))
	s.must(err)
	return string(text)
}

// unpacked returns a session file with one line for each chunk.
func (s *site) unpacked(path string) string {
	s.t.Helper()
	var text strings.Builder
	s.must(events.WriteLog(&text, events.ReadPath(path)))
	return text.String()
}

// ask makes a call, and returns what the provider was sent.
func (s *site) ask(session string) string {
	s.t.Helper()
	if answer, _ := s.run(0, "call", "--session", session, "And then?"); answer != "continued\n" {
		s.t.Errorf("%s: answer = %q", session, answer)
	}
	requests := s.provider.Requests()
	return string(requests[len(requests)-1].Body)
}

func TestADataDirectoryOfFormat1(t *testing.T) {
	t.Parallel()
	s, files := openFormat1(t)
	url, stop := s.serve()
	client, err := bus.Connect(s.ctx, url, bus.Options{})
	s.must(err)
	defer client.Close()
	waiting, err := client.Session("waiting", nil)
	s.must(err)
	call, err := waiting.Join(s.ctx, "throttled")
	s.must(err)
	if outcome, err := call.Wait(s.ctx); err != nil || outcome.Text() != "continued" || outcome.Attempts != 2 {
		t.Fatalf("the call that was waiting: %+v, %v", outcome, err)
	}

	for _, id := range sessions1 {
		export, _ := s.run(0, "export", id)
		if export != files[id] && (id != "waiting" || !strings.HasPrefix(export, files[id])) {
			t.Errorf("the export of %s is not its file:\n%.2000s", id, export)
		}
		if id == "pruned" {
			continue
		}
		var stored []byte // an export is the recorder's own file, and a tail reads the stream
		for e, err := range client.Tail(s.ctx, id) {
			s.must(err)
			stored, err = events.AppendLines(stored, e)
			s.must(err)
			if len(stored) >= len(export) {
				break
			}
		}
		if string(stored) != export {
			t.Errorf("the stream's log of %s is not its file:\n%.2000s", id, stored)
		}
	}
	list, _ := s.run(0, "sessions")
	s.wantIn("the list", list, append(sessions1, "succeeded,pruned")...)
	list, _ = s.run(0, "sessions", "--json", "--retried", "--label", "customer=acme", "--label", "ticket=42")
	s.wantIn("the filtered list", list, `"id":"tools"`, `"calls":2`, `"retries":1`)

	if answer, _ := s.run(0, "call", "--session", "replaced", "--id", "first", "Name a colour."); answer != "Teal.\n" || len(s.provider.Requests()) != 1 {
		t.Errorf("a repeated call was not joined: %q after %d requests", answer, len(s.provider.Requests()))
	}
	signature := regexp.MustCompile(`"signature":"[^"]+"`).FindString(files["tools"])
	if signature == "" {
		t.Fatal("the session tools has no signature")
	}
	s.wantIn("the request of tools", s.ask("tools"), signature, "21 °C in Lisbon", "No coat.")
	s.wantIn("the request of fork", s.ask("fork"), signature, "No coat.", "Take an umbrella.")
	s.wantIn("the request of large", s.ask("large"), strings.Repeat("long ", 250_000)+"end")
	if sent := s.ask("replaced"); !strings.Contains(sent, "So far: a colour.") || strings.Contains(sent, "Teal.") || strings.Contains(sent, "Refuse this.") {
		t.Errorf("the request of replaced: %s", sent)
	}
	_, refusal := s.run(1, "call", "--session", "pruned", "And then?")
	s.wantIn("the refusal", refusal, "pruned")
	s.run(0, "fork", "pruned", "--id", "revived")
	s.wantIn("the request of revived", s.ask("revived"), "Long ago.")
	s.run(0, append([]string{"verify", "revived"}, sessions1...)...)

	stop()
	for _, id := range sessions1 {
		export, _ := s.run(0, "export", id)
		if s.unpacked(s.path(id)) != export || !strings.HasPrefix(export, files[id]) || id != "pruned" && !strings.HasPrefix(s.file(id), files[id]) {
			t.Errorf("the file of %s was not continued", id)
		}
	}
}

func TestASessionFileOfFormat1(t *testing.T) {
	t.Parallel()
	s := newSite(t, mock.Config{})
	report, _ := s.run(0, "verify", sessionFile1)
	s.wantIn("the report", report, "2 calls, 2 messages")
	analysis, _ := s.run(0, "explain", sessionFile1)
	s.wantIn("the analysis", analysis, "1 retry (TRANSPORT)", "get_weather")

	kit := bustest.Start(t, bustest.Recording(sessionFile1))
	outcome, err := askForWeather(s.ctx, kit.Session())
	s.must(err)
	if retries := kit.Events(t, outcome.Session, events.TypeRetry); outcome.Text() != "No coat." || len(retries) != 1 {
		t.Errorf("the replay gave %+v after %d retries", outcome, len(retries))
	}
}

func TestANewerFormatIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	const newer, advice = "1000", "stored by a newer llmbus: upgrade"
	s, files := openFormat1(t)
	path := filepath.Join(t.TempDir(), "session.jsonl")
	s.must(os.WriteFile(path, []byte(strings.Replace(files["tools"], `"version":1,`, `"version":`+newer+",", 1)), 0o600))
	url, stop := s.serve()
	for _, command := range []string{"verify", "explain", "replay"} {
		_, said := s.run(2, command, path)
		s.wantIn(command, said, "format "+newer, advice)
	}

	nc, err := nats.Connect(url)
	s.must(err)
	defer nc.Close()
	js, err := jetstream.New(nc)
	s.must(err)
	stream, err := js.Stream(s.ctx, "llmbus_log")
	s.must(err)
	config := stream.CachedInfo().Config
	config.Metadata["llmbus.format"] = newer
	_, err = js.UpdateStream(s.ctx, config)
	s.must(err)
	stop()
	// Had one of them put the mark back, the next would succeed.
	for _, args := range [][]string{{"serve"}, {"provision"}, {"call", "--session", "tools", "hi"}, {"delete", "tools"}, {"sessions"}} {
		_, said := s.run(2, args...)
		s.wantIn(args[0], said, "format "+newer, advice)
	}
	if s.file("tools") != files["tools"] {
		t.Error("a session's file was changed")
	}
}

// Only the index knows what a pruned session was once its file has been moved away.
func TestTheIndexOfFormat1IsCarriedOver(t *testing.T) {
	t.Parallel()
	s, _ := openFormat1(t)
	s.must(os.RemoveAll(filepath.Join(s.data, "sessions", "llmbus", "ea", "pruned")))
	for range 2 {
		list, complaints := s.run(0, "sessions")
		if !regexp.MustCompile(`(?m)^pruned .* succeeded,pruned +1 `).MatchString(list) || strings.Contains(complaints, "LOST") {
			t.Errorf("the list:\n%s%s", list, complaints)
		}
		usage, _ := s.run(0, "usage", "--json", "--by", "route", "--label", "ticket=42")
		s.wantIn("the usage of a recounted session", usage, `"calls":2,`, `"attempts":3,"retries":1,`, `"costUnknown":3`)
	}
	if _, err := os.Stat(filepath.Join(s.data, "recorder", "llmbus", "index")); !os.IsNotExist(err) {
		t.Errorf("the old index stays, where no delete reaches it: %v", err)
	}
}
