package stack

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// TestChaosOfOneProcess harms a busy `llmbus serve` that has its own server.
func TestChaosOfOneProcess(t *testing.T) {
	s, serve := upAlone(t)
	client, web := s.client("observer"), &webLoad{url: "http://" + s.localize("serve", "127.0.0.1:4280")}
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { web.run(ctx) })

	rounds := 1
	if os.Getenv(modeVariable) == "full" {
		rounds = 12
	}
	kills := 0
	for round := range rounds {
		time.Sleep(time.Duration(round+8) * 300 * time.Millisecond) // so that faults fall at all points of the recorder's cycle
		switch round % 4 {
		case 2:
			_, err := client.NewSession(nil).Ask(ctx, bus.Request{Model: fmt.Sprint("guest-", round), Messages: bus.Prompt("hello").Messages})
			if err != nil && !errors.As(err, new(*llm.Failure)) {
				t.Errorf("a call from another process: %v", err)
			}
			continue
		case 3:
			serve.terminate(time.Minute)
		default:
			serve.kill()
			kills++
		}
		serve.start()
		s.awaitHealth(serve)
	}
	stop()
	running.Wait()

	var (
		f      findings
		stored map[string]*storedCall
	)
	eventually(t, "a call is lost", func() error {
		f = findings{}
		stored = s.readStream(&f)
		for model, call := range stored {
			if len(call.outcomes) == 0 {
				return fmt.Errorf("%s has no outcome", model)
			}
		}
		return nil
	})
	s.auditAlone(stored, web.answered, &f)
	t.Logf("%d calls, %d answered to their clients; %d attempts, %d provider requests; %d kills; duplicated %d, longest recovery %s (%s)",
		len(stored), len(web.answered), f.attempts, f.providerRequests, kills, f.duplicated, f.recovery.Round(100*time.Millisecond), f.slowest)
}

func upAlone(t *testing.T) (s *stack, serve *process) {
	s = newStack(t, layout{
		single: true, shell: map[string]string{"MOCK_SEQUENCE": "random"},
		flags: map[string][]string{"mock": {"--text", answer, "--weights", "success=40,partial_disconnect=1,server_error=1"}},
	})
	s.launch("mock", "mock")
	return s, s.serveAlone(s.localize("", "http://mock:8000"))
}

// serveAlone starts a `llmbus serve` that has its own server, and one route to a provider.
func (s *stack) serveAlone(provider string) (serve *process) {
	t := s.t
	data, config := filepath.Join(s.dir, "data"), filepath.Join(s.dir, "llmbus.yaml")
	route := fmt.Sprintf(`routes: {main: {dialect: openai-chat, baseURL: "%s/v1", model: m, retry: {initialDelay: 1ms}}}`, provider)
	check(t, os.WriteFile(config, []byte(route), 0o600))
	web := s.localize("serve", "127.0.0.1:4280")
	serve = &process{
		t: t, name: "serve", log: data + ".log", volume: data, healthCheck: []string{"wget", "http://" + web + "/healthz"},
		argv: []string{filepath.Join(programs, "llmbus"), "serve", "--data", data, "--config", config, "--http", web, "--nats-listen", s.localize("", "nats-1:4222")},
	}
	serve.start()
	s.running["recorder"] = []*process{serve}
	if s.awaitHealth(s.all()...); t.Failed() {
		t.FailNow()
	}
	return serve
}

// auditAlone is audit for clients that, when their connection breaks, cannot tell whether their call was accepted.
func (s *stack) auditAlone(stored map[string]*storedCall, answered []string, f *findings) {
	var sessions []string
	for model, call := range stored {
		if sessions = append(sessions, call.session); len(call.outcomes) > 1 || call.requests > 1 {
			f.duplicated++
			s.t.Errorf("call %s has %d requests and %d outcomes", model, call.requests, len(call.outcomes))
		}
	}
	for _, model := range answered {
		f.answered++
		if call := stored[model]; call == nil || len(call.outcomes) == 0 || call.outcomes[0].EventType() != events.TypeMessage {
			s.t.Errorf("call %s was answered, and the stream has %+v", model, call)
		}
	}
	if len(answered) < len(stored)/2 {
		s.t.Error("most calls failed, so the run shows little")
	}
	s.checkFiles(sessions)
	s.checkProvider(stored, f)
}

// webLoad is a crowd of HTTP clients. Each call names a model of its own, which the mock reports.
type webLoad struct {
	url      string
	mu       sync.Mutex
	answered []string
}

func (l *webLoad) run(ctx context.Context) {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: agents}, Timeout: lostAfter}
	defer client.CloseIdleConnections()
	var running sync.WaitGroup
	defer running.Wait()
	for agent := range agents {
		running.Go(func() {
			for i := 0; backoff.Sleep(ctx, time.Duration(20+agent*3)*time.Millisecond) == nil; i++ {
				l.call(client, fmt.Sprintf("a%d-c%d", agent, i))
			}
		})
	}
}

func (l *webLoad) call(client *http.Client, model string) {
	body := fmt.Sprintf(`{"model":%q,"stream":true,"messages":[{"role":"user","content":"hello"}]}`, model)
	response, err := client.Post(l.url+"/v1/chat/completions", "application/json", strings.NewReader(body))
	if err != nil {
		return
	}
	defer response.Body.Close()
	if text, _ := io.ReadAll(response.Body); bytes.Contains(text, []byte("data: [DONE]")) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.answered = append(l.answered, model)
	}
}
