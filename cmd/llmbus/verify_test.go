package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/mock"
)

func TestVerify(t *testing.T) {
	t.Parallel()
	d, dir := newWorkspace(t, mock.PartialDisconnect, mock.Say("the answer")), t.TempDir()
	d.serve()
	d.spawn("call", "--session", "s1", "hi").exits(0)
	export := d.spawn("export", "s1").exits(0).stdout.String()
	lines := slices.Collect(strings.Lines(export))
	last, before := lines[len(lines)-1], strings.Join(lines[:len(lines)-1], "")
	save := func(name, content string) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	whole := save("whole", "\ufeff"+strings.ReplaceAll(export, "\n", "\r\n"))
	edited := save("edited", before+strings.Replace(last, "the answer", `a \u202elie`, 1))
	lastLine := "line " + strconv.Itoa(len(lines))
	for _, c := range []struct {
		sources        []string
		code           int
		stdout, stderr string
	}{
		{[]string{"s1", whole}, 0, `^s1: ok: \d+ events, 1 call, 1 message\n.*whole: ok: `, `^$`},
		{[]string{save("running", before)}, 0, `ok: .* turn 1 step 1 is under way`, `^$`},
		{[]string{save("harness", `{"type":"session","version":0}`)}, 0, `ok: 0 events.* DeepSeek Harness`, `^$`},
		{[]string{edited, whole}, 1, `edited: ` + lastLine + `: the message .*a \\u202elie.*\n.*FAILED: 1 breach\n.*whole: ok`, `^$`},
		{[]string{save("cut", export[:len(export)-9])}, 1, lastLine + `: not one whole event`, `^$`},
		{[]string{save("empty", "")}, 1, `line 1: the file is empty`, `^$`},
		{[]string{save("junk", lines[0]+strings.Repeat("junk\n", 1200))}, 1, `1200 breaches, of which the first 1000`, `^$`},
		{[]string{edited, filepath.Join(dir, "missing.jsonl"), whole}, 2, `(?s)FAILED.*whole: ok`, `missing.jsonl`},
		{[]string{save("newer", `{"type":"session","version":1000}`)}, 2, `^$`, `newer: line 1: .*upgrade`},
		{[]string{dir}, 2, `^$`, regexp.QuoteMeta(dir)},
		{[]string{"nobody"}, 2, `^$`, `nobody.*no such session`},
		{nil, 2, `^$`, `one or more sessions or files`},
	} {
		p := d.spawn("verify", c.sources...).exits(c.code)
		if !regexp.MustCompile(c.stdout).MatchString(p.stdout.String()) || !regexp.MustCompile(c.stderr).MatchString(p.stderr.String()) {
			t.Errorf("%v: stdout %.600q, stderr %q", c.sources, &p.stdout, &p.stderr)
		}
	}
}
