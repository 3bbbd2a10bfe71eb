package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/bustest"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
)

func TestExportMakesARedactedRegressionTest(t *testing.T) {
	t.Parallel()
	const rule = `[\w.]+@[\w.]+\w=>user@example.com`
	split := mock.Say("To: quill@wyvern.org")
	split.DeltaSize = 5 // the address is in four chunks
	d := newWorkspace(t, split, mock.Say("Forked."), mock.Say("Not theirs."))
	d.serve()
	d.spawn("call", "I am quill@wyvern.org", "--session", "CON", "--label", "customer=acme").exits(0)
	d.spawn("fork", "CON", "--id", "-con", "--label", "customer=other").exits(0)
	d.spawn("call", "And then?", "--session=-con").exits(0)
	d.spawn("call", "Hello", "--session", "other").exits(0)

	p := d.spawn("export", "CON", "--redact", rule).exits(0)
	wantIn(t, &p.stdout, `"text":"To: user@example.com"`, `"text":""`)
	wantIn(t, &p.stderr, `rule 1 put "user@example.com" in`)
	texts := p.stdout.String()

	dir := filepath.Join(t.TempDir(), "recording")
	for range 2 { // the second replaces the first
		d.spawn("export", "--label", "customer=acme", "--redact", rule, "--out", dir).exits(0)
	}
	paths, _ := filepath.Glob(filepath.Join(dir, "*"))
	if len(paths) != 2 || filepath.Base(paths[0]) != "_con.1.jsonl" || filepath.Base(paths[1]) != "_con.jsonl" {
		t.Fatalf("the folder has %v, want the session and its fork under safe names", paths)
	}
	for _, path := range paths {
		packed, err := os.ReadFile(path)
		must(t, err)
		texts += string(packed) + spawn(t, "", "export", path).exits(0).stdout.String()
	}
	for _, part := range []string{"uill", "wyve", "rn.or"} {
		if strings.Contains(texts, part) {
			t.Errorf("%q is left in:\n%s", part, texts)
		}
	}
	spawn(t, "", "verify", paths[0], paths[1]).exits(0)

	kit := bustest.Start(t, bustest.Recording(dir))
	session := kit.Session()
	for _, turn := range [][2]string{{"I am user@example.com", "To: user@example.com"}, {"And then?", "Forked."}} {
		if outcome, err := session.Ask(t.Context(), bus.Prompt(turn[0])); outcome.Text() != turn[1] {
			t.Errorf("the replay answers %q, %v, want %q", outcome.Text(), err, turn[1])
		}
	}

	for want, args := range map[string][]string{
		"needs --out":                {"--label", "customer=acme"},
		"no session has these":       {"--label", "customer=nobody", "--out", dir},
		"either --label":             {"--out", dir},
		"want REGEXP=>TEXT":          {"CON", "--redact", "acme"},
		"no such session":            {"absent", "--out", dir},
		"neither a session id nor a": {"absent.jsonl", "--out", dir},
	} {
		wantIn(t, &d.spawn("export", args...).exits(2).stderr, want)
	}
	p = spawn(t, "", "export", paths[1], "--out", dir, "--redact", "acme=>"+strings.Repeat("x", 300)).exits(1)
	wantIn(t, &p.stderr, "would not be valid", "the limit is 256")
	spawn(t, "", "verify", paths[1]).exits(0)
}
