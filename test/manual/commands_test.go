//go:build unix

package manual

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// notRun has a pattern for each command that is left out, and the reason.
var notRun = map[string]string{
	`^(\w+=\S+ )*go test|^time \./llm\.test`:  "it is the suite itself, a benchmark, or run by TestGoExamples",
	`^go (install|mod edit) `:                 "it changes the reader's machine; the programs here are built in such a module",
	`^go run \./(internal/release|bench)`:     "it takes minutes",
	`^export \w+_API_KEY=`:                    "the mock stands in for the vendor",
	`docker compose|:8080/|--nats-user agent`: "it needs compose, which test/stack runs as processes",
	`^docker (build|run|exec) `:               "it needs Docker; test/stack runs the image as a chroot",
	`nats\.example\.com`:                      "it needs the reader's own cluster",
	`^nats consumer rm .*_recorder-`:          "it names the reader's own archive",
	`npm (install|test)`:                      "it needs Node and its registry",
}

// endless has what each command that runs until it is stopped must print.
var endless = map[string]string{
	"llmbus tail ": "assistant/message",
	"curl -N ":     "assistant/message",
	"nats sub ":    "Subscribing on",
}

var (
	comment   = regexp.MustCompile(`\s+# .*| &$`)
	localPath = regexp.MustCompile(`\s(\./[\w/]+)(\s|$)`)
	needsBus  = regexp.MustCompile(`^(nats|curl) |--to-nats`)
	serves    = regexp.MustCompile(`^(\w+=\S+ )*llmbus serve`)
)

func (p page) commands() (commands []string) {
	for line := range strings.Lines(strings.ReplaceAll(strings.Join(p.blocks("sh"), ""), "\\\n", "")) {
		if line = comment.ReplaceAllString(strings.TrimSpace(line), ""); line != "" && line[0] != '#' {
			commands = append(commands, strings.Replace(line, "go run ./cmd/llmbus", "llmbus", 1))
		}
	}
	return commands
}

func TestCommands(t *testing.T) {
	t.Parallel()
	needPrograms(t)
	for _, p := range pages {
		if len(p.commands()) == 0 {
			continue
		}
		t.Run(p.name(), func(t *testing.T) {
			t.Parallel()
			d := newWorkspace(t, p)
			for _, line := range p.commands() {
				d.follow(line)
			}
		})
	}
}

// follow does what a reader would do with a line.
func (d *workspace) follow(line string) {
	for pattern, reason := range notRun {
		if regexp.MustCompile(pattern).MatchString(line) {
			for _, path := range localPath.FindAllStringSubmatch(line, -1) {
				if _, err := os.Stat(filepath.Join(root, path[1])); err != nil {
					d.t.Errorf("%s: %v", line, err)
				}
			}
			d.t.Logf("not run, since %s: %s", reason, line)
			return
		}
	}
	if needed := needsBus.FindStringSubmatch(line); needed != nil {
		if _, err := exec.LookPath(needed[1]); err != nil && needed[1] != "" {
			d.t.Logf("not run, since %s is not installed: %s", needed[1], line)
			return
		}
		if d.stopServe == nil {
			d.serve("llmbus serve")
		}
	}
	for prefix, want := range endless {
		if strings.HasPrefix(line, prefix) {
			_, stop := d.start(line, want)
			stop()
			return
		}
	}
	switch {
	case serves.MatchString(line):
		d.serve(line)
	case strings.HasPrefix(line, "llmbus mock "):
		ready, _ := d.start(strings.Replace(line, mockAddress, "127.0.0.1:0", 1), `"baseURL":"http://(.*?)/`)
		d.actual[mockAddress] = ready[1]
	default:
		// A reply by NATS is no failure to the nats command, whatever it holds.
		if output := d.run(line); strings.HasPrefix(line, "nats req") && (!strings.Contains(output, `{"`) || strings.Contains(output, `"failure"`)) {
			d.t.Errorf("%s\n%s", line, output)
		}
	}
}

func TestTheManualAndTheHelpNameTheSameThings(t *testing.T) {
	t.Parallel()
	needPrograms(t)
	help := func(args ...string) string {
		return string(must(exec.Command(filepath.Join(programs, "llmbus"), append(args, "--help")...).Output()))
	}
	var manual, helps string
	for _, p := range pages {
		manual += p.text
	}
	for _, command := range regexp.MustCompile(`(?m)^   ([a-z]+)  `).FindAllStringSubmatch(help(), -1) {
		if helps += help(command[1]); !strings.Contains(pageNamed("commands.md").text, "`"+command[1]) {
			t.Errorf("commands.md lacks the command %s", command[1])
		}
	}
	names := regexp.MustCompile(`--[a-z][a-z-]+|LLMBUS_[A-Z_]+`)
	for _, name := range names.FindAllString(helps, -1) {
		if !regexp.MustCompile(name + `[^\w-]`).MatchString(manual) {
			t.Errorf("the manual lacks %s", name)
		}
	}
	for _, name := range names.FindAllString(pageNamed("commands.md").text, -1) {
		if !regexp.MustCompile(name+`[^\w-]`).MatchString(helps) && name != "LLMBUS_TOKEN" { // which no flag stands for
			t.Errorf("commands.md has %s, which no command's help does", name)
		}
	}
}
