package main

import (
	"fmt"
	"os"
	"regexp"
	"testing"

	"github.com/llmbus/llmbus/mock"
)

// prints runs a command that must succeed, and returns its output, which must match a pattern.
func (d workspace) prints(pattern, command string, args ...string) string {
	d.t.Helper()
	out := d.spawn(command, args...).exits(0).stdout.String()
	if !regexp.MustCompile(pattern).MatchString(out) {
		d.t.Errorf("%s %v printed\n%s\nwant %s", command, args, out, pattern)
	}
	return out
}

func TestTheBooksOutliveTheSessionsWithNoServe(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t, mock.Say("four"))
	config := "routes: {main: {dialect: openai-chat, baseURL: %q, model: m, price: {input: 0, output: 1000000}}}\nbudgets: [{per: customer, usd: 1.5}]"
	if err := os.WriteFile(d.config, fmt.Appendf(nil, config, d.provider.URL), 0o600); err != nil {
		t.Fatal(err)
	}
	call := []string{"--label", "customer=acme", "--max-tokens", "1", "hi"}
	d.prints(`"costUsd":1,`, "call", append(call, "--json", "--session", "a")...)
	d.prints(`customer +acme +- +\$1.50 +\$1.00 +\$0.00 `, "budgets")

	fork := d.prints(`^\S+\n$`, "fork", "a")
	d.prints(`^a\nwould delete 1 session\n.*--forks: `+fork, "delete", "--label", "customer=acme", "--dry-run")
	d.prints(`^deleted 0 sessions`, "delete", "--older-than", "1d")
	d.spawn("delete", "--forks").exits(2)
	d.prints(`^deleted 2 sessions`, "delete", "--label", "customer=acme", "--forks")
	refused := d.spawn("call", call...).exits(1)
	refused.await(&refused.stderr, "BUDGET_EXCEEDED")
}
