package stack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

// twoCallers starts a stack whose two callers have a route with these settings, and these budgets.
func twoCallers(t *testing.T, reply mock.Step, settings, budgets string) (*stack, *mock.Server) {
	provider := mock.StartConfig(t, mock.Config{Script: []mock.Step{reply}, RepeatLast: true})
	s := up(t, layout{single: true, provider: strings.TrimPrefix(provider.URL, "http://"), copies: map[string]int{"assembler": 1, "retrier": 1, "recorder": 1}})
	config := filepath.Join(t.TempDir(), "llmbus.yaml")
	check(t, os.WriteFile(config, fmt.Appendf(nil, "routes: {main: {dialect: openai-chat, baseURL: 'http://mock:8000/v1', model: mock, %s}}\nbudgets: [%s]\n", settings, budgets), 0o600))
	s.project.Services["caller"].Volumes[0].Source = config
	s.launch("caller", "caller-1")
	s.launch("caller", "caller-2")
	s.awaitHealth(s.all()...)
	return s, provider
}

func (s *stack) sendMany(n int) (calls []*bus.Call) {
	client, req := s.client("agent"), bus.Prompt("hi")
	req.Options.MaxTokens = 1
	for range n {
		calls = append(calls, rig.Send(s.t, client.NewSession(events.Labels{"customer": "acme"}), req))
	}
	return calls
}

func TestABudgetHoldsWhenACallerIsLost(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			gate := make(chan struct{})
			s, provider := twoCallers(t, mock.Say("four").WithGate(gate), "price: {input: 0, output: 1000000}", "{per: customer, usd: 5.5, period: day}")
			calls := s.sendMany(40) // of one token, at $1
			eventually(t, "five calls are not under way", func() error {
				if n := len(provider.Requests()); n < 5 {
					return fmt.Errorf("only %d", n)
				}
				return nil
			})
			lost := s.running["caller"][0]
			lost.signal(signal)
			close(gate)
			var inLog money.USD
			answers := 0
			for _, call := range calls {
				_, err := call.Wait(rig.Context(t))
				if failure, ok := errors.AsType[*llm.Failure](err); err == nil {
					answers++
				} else if !ok || failure.Code != llm.CodeBudgetExceeded {
					t.Fatal(err)
				}
				inLog = inLog.Add(charged(rig.LogOf(t, call.Session())))
			}
			if signal == syscall.SIGSTOP {
				lost.signal(syscall.SIGCONT)
			}
			s.wantBooks(inLog)
			for _, p := range slices.Concat(s.running["caller"], s.running[nodes[0]]) {
				p.kill()
			}
			for _, p := range slices.Concat(s.running[nodes[0]], s.running["caller"]) {
				p.start()
				s.awaitHealth(p)
			}
			rig.WantFailure(t, s.sendMany(1)[0], llm.CodeBudgetExceeded, 1)
			s.wantBooks(inLog)
			t.Logf("%d answers", answers)
			if n := len(provider.Requests()); n != 5 || inLog != money.Dollars(5) {
				t.Errorf("%d provider requests, and $%s in the log, want 5 of each", n, inLog)
			}
		})
	}
}

// charged sums up a log: each attempt's cost, or its reservation where that is unknown.
func charged(log []events.Event) (sum money.USD) {
	var reserved *events.Reservation
	for _, e := range log {
		var cost *money.USD
		switch d := e.Data.(type) {
		case *events.Attempt:
			reserved = d.Reservation
			continue
		case *events.Message:
			cost = d.USD
		case *events.RequestError:
			cost = d.USD
		default:
			continue
		}
		if cost == nil {
			cost = &reserved.USD
		}
		sum = sum.Add(*cost)
	}
	return sum
}

func (s *stack) wantBooks(spent money.USD) {
	eventually(s.t, "the books differ from the log", func() error {
		output, err := s.llmbus("budgets", "--json")
		var b bus.Balance
		if err = errors.Join(err, json.Unmarshal(output, &b)); err == nil && (b.Spent != spent || !b.Reserved.IsZero() || b.Value == nil || *b.Value != "acme") {
			err = fmt.Errorf("want $%s: %s", spent, output)
		}
		return err
	})
}

func TestTwoCallersTogetherKeepARoutesLimit(t *testing.T) {
	const limit, more = 60, 20
	s, provider := twoCallers(t, mock.Say("four"), "limits: {requestsPerMinute: 60}", "")
	calls := s.sendMany(limit + more)
	t.Parallel() // only now, so that the minute passes while other tests run
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	owners := map[string]bool{}
	for _, call := range calls {
		_, err := call.Wait(ctx)
		check(t, err)
		owner, _, _ := strings.Cut(rig.DataOf[*events.Attempt](rig.LogOf(t, call.Session()))[0].Owner, "/")
		owners[owner] = true
	}
	seen := provider.Requests()
	if len(owners) != 2 || len(seen) != limit+more {
		t.Fatalf("%d callers made %d requests", len(owners), len(seen))
	}
	for i := range more {
		if span := seen[i+limit].Received.Sub(seen[i].Received); span < time.Minute {
			t.Errorf("%d requests came within %s", limit+1, span)
		}
	}
	t.Logf("request %d came after %s", limit+1, seen[limit].Received.Sub(seen[0].Received))
}
