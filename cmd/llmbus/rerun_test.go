package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/compare"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/money"
)

// withNextRoute adds a route that has a price, for the model m2.
func (d workspace) withNextRoute() workspace {
	text, err := os.ReadFile(d.config)
	must(d.t, err)
	text = fmt.Appendf(text, "  next: {dialect: anthropic, baseURL: %q, apiKeyEnv: %s, model: m2, price: {input: 1000, output: 0}}\n", d.provider.URL, testKeyVariable)
	must(d.t, os.WriteFile(d.config, text, 0o600))
	return d
}

func TestRerunAndDiffNeedNoServe(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t, mock.Say("First."), mock.Say("Second."), mock.CallTool("find", `{"a":1,"b":2}`), mock.Say("Not theirs.")).withNextRoute()
	for _, call := range [][2]string{{"s1", "one"}, {"s1", "two"}, {"s2", "three"}} {
		d.spawn("call", call[1], "--session", call[0], "--label", "customer=acme", "--system", "Old").exits(0)
	}
	d.spawn("call", "four").exits(0)
	args := []string{"--route", "next", "--system", "New", "--label", "customer=acme"}

	tokens, perToken := 0, money.MustParse("0.001")
	for _, r := range d.provider.Requests()[:3] {
		tokens += r.InputTokens
	}
	wantIn(t, &d.spawn("rerun", append(args, "--dry-run")...).exits(0).stdout, "3 calls of 2 sessions", "next/m2", fmt.Sprintf("cost: about %s ", perToken.Times(tokens).Display()))

	d.provider.Script("m2",
		mock.When("one", mock.Say("Other\x1b[2J.")), mock.When("three", mock.CallTool("find", `{"b": 2, "a": 1}`)),
		mock.When("two", mock.InvalidRequest), mock.When("two", mock.Say("Second.")))
	p := d.spawn("rerun", args...).exits(1)
	wantIn(t, &p.stderr, "asked 3 of 3", "1 failed, cost $0.0", "INVALID_REQUEST")
	command := strings.Fields(p.stdout.String())[1:]
	name := command[len(command)-1]
	wantIn(t, &spawn(t, "", command...).exits(1).stdout, "s1, call 2: another outcome", "+ INVALID_REQUEST")

	wantIn(t, &d.spawn("rerun", args...).exits(0).stderr, "already answered: 2 calls", "asked 1 of 1")
	wantIn(t, &d.spawn("rerun", args...).exits(0).stderr, "already answered: 3 calls")
	requests := d.provider.Requests()
	if last := string(requests[len(requests)-1].Body); len(requests) != 8 || !strings.Contains(last, "First.") || !strings.Contains(last, "New") || strings.Contains(last, "Old") {
		t.Errorf("want 8 requests, the last with the recorded reply and only the new system prompt; got %d: %s", len(requests), last)
	}

	wantIn(t, &spawn(t, "", command...).exits(1).stdout, "s1, call 1: other text", "  -First.\n", `  +Other\x1b[2J.`, "3 calls in 2 sessions: 2 the same, 1 other text")
	var report compare.Report
	must(t, json.Unmarshal([]byte(d.spawn("diff", name, "--json", "--ignore-text").exits(0).stdout.String()), &report))
	if a, b := report.Total.A, report.Total.B; len(report.Calls) != 3 || a.Unknown != 3 || b.Unknown != 0 || b.USD != perToken.Times(b.Usage.InputTokens) || b.USD.IsZero() {
		t.Errorf("want three calls, A's cost unknown, and B's that of its route: %+v", report.Total)
	}
	if listed := d.spawn("sessions", "--label", "customer=acme").exits(0).stdout.String(); strings.Contains(listed, name) {
		t.Errorf("the customer is billed for the rerun:\n%s", listed)
	}

	dir := filepath.Join(t.TempDir(), "recording")
	d.spawn("export", "--label", "customer=acme", "--out", dir).exits(0)
	wantIn(t, &d.spawn("diff", dir, name).exits(1).stdout, "s1.jsonl, call 1: other text", "2 the same")
	wantIn(t, &spawn(t, "", "diff", dir, dir, "--all").exits(0).stdout, "s2.jsonl, call 1: the same")
	wantIn(t, &d.spawn("diff", "s1", "s2").exits(1).stdout, `+ tool find {"a":1,"b":2}`, "call 2: only in A")

	wantIn(t, &d.spawn("rerun", "--route", "absent", "s1").exits(2).stderr, "[keyless main next]")
	wantIn(t, &d.spawn("rerun", "--route", "keyless", dir).exits(2).stderr, "MISSING_CREDENTIAL")
	wantIn(t, &d.spawn("rerun", "--route", "next").exits(2).stderr, "either sessions and files, or filters")
	wantIn(t, &d.spawn("diff", "absent").exits(2).stderr, "there is no rerun absent")
	wantIn(t, &d.spawn("diff", "s1", "absent").exits(2).stderr, "absent is no file, folder, session or rerun")
}

func TestInterruptedRerunBuysNoCallTwice(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t, mock.Say("First."), mock.Say("Second.")).withNextRoute()
	_, url := d.serve()
	d.spawn("call", "one", "--session", "s").exits(0)
	d.spawn("call", "two", "--session", "s").exits(0)
	gate := make(chan struct{})
	d.provider.Script("m2", mock.Say("First.").WithGate(gate), mock.Say("Second."))

	args := []string{"rerun", "--nats", url, "--route", "next", "--name", "trial", "s"}
	p := spawn(t, "", args...)
	_, err := d.provider.WaitFirstChunk(t.Context(), 3)
	must(t, err)
	p.interrupt()
	p.await(&p.stderr, "waiting for the calls under way")
	close(gate)
	wantIn(t, &p.exits(1).stderr, "cost: about $", "asked 1 of 2", "the same command resumes it")

	wantIn(t, &spawn(t, "", args...).exits(0).stdout, "llmbus diff --nats "+url+" trial\n")
	wantIn(t, &d.spawn("diff", "trial").exits(0).stdout, "2 the same")
	if n := len(d.provider.Requests()); n != 4 {
		t.Errorf("the provider got %d requests, want 2 and 2", n)
	}
}

func TestARerunHasItsOwnBudgetAndIsDeletedWithItsSource(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t, mock.Say("First."), mock.Say("Second.")).withNextRoute()
	d.spawn("call", "one", "--session", "s1", "--label", "customer=acme").exits(0)
	d.spawn("call", "two", "--session", "s2", "--label", "customer=acme").exits(0)
	text, err := os.ReadFile(d.config)
	must(t, err)
	must(t, os.WriteFile(d.config, append(text, "budgets: [{per: customer, usd: 5000}]\n"...), 0o600))
	d.serve()
	d.provider.Script("m2", mock.Say("First."), mock.Say("Second."))
	d.spawn("rerun", "--route", "next", "--name", "trial", "s1", "s2").exits(0)
	wantIn(t, &d.spawn("budgets").exits(0).stdout, "rerun=trial")

	wantIn(t, &d.spawn("delete", "s2").exits(0).stdout, "fork trial-")
	wantIn(t, &d.spawn("delete", "--label", "customer=acme", "--forks").exits(0).stdout, "deleted 2 sessions")
	if left := d.spawn("sessions", "--label", "rerun-of=s1").exits(0).stdout.String(); strings.Contains(left, "trial-") {
		t.Errorf("the copy is left:\n%s", left)
	}
}
