//go:build unix

package manual

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

// compiledOnly names the pages whose Go examples are not run, and why.
var compiledOnly = map[string]string{
	"providers.md": "it calls a vendor",
	"tools.md":     "it needs the reader's MCP server",
	"mock.md":      "it waits for a call that the reader makes",
}

var (
	importPaths = map[string]string{
		"context": "context", "errors": "errors", "fmt": "fmt", "os": "os", "testing": "testing", "time": "time",
		"bus": module + "/pkg/bus", "bustest": module + "/bustest", "events": module + "/pkg/events", "llm": module + "/pkg/llm",
		"anthropic": module + "/pkg/llm/anthropic", "mock": module + "/mock", "retry": module + "/pkg/retry",
		"mcptool": module + "/pkg/mcptool", "llmbus": module, "nats": "github.com/nats-io/nats.go", "jetstream": "github.com/nats-io/nats.go/jetstream",
	}
	declaration = regexp.MustCompile(`(?m)^(\w+(?:, \w+)*) := `)
	testName    = regexp.MustCompile(`(?m)^func (Test\w+)`)
)

func exampleName(p page, n int) string {
	return fmt.Sprintf("%s_%d", strings.NewReplacer(".md", "", "-", "_").Replace(p.name()), n+1)
}

// exampleSource makes a file of a block, which is a whole file, a test, or statements that run in testdata's setting.
func exampleSource(name, block string) string {
	block = strings.ReplaceAll(block, `"nats://`+natsAddress+`"`, "serverURL")
	if strings.HasPrefix(block, "package main") {
		if strings.Contains(block, "func main()") {
			block = strings.Replace(block, "\n", "\nimport \"testing\"\n", 1) + fmt.Sprintf("func Test_%s(t *testing.T) { main() }\n", name)
		}
		return block
	}
	if !testName.MatchString(block) {
		if strings.Contains(block, "\nfor {") {
			block = strings.ReplaceAll(block, "fmt.Println(", "printAndStop(")
		}
		var used string
		for _, match := range declaration.FindAllStringSubmatch(block, -1) {
			for variable := range strings.SplitSeq(match[1], ", ") {
				if variable != "_" {
					used += "_ = " + variable + "\n"
				}
			}
		}
		block = fmt.Sprintf("func Test_%s(t *testing.T) { inSetting(t, func() error {\n%s%sreturn nil }) }\n", name, block, used)
	}
	var imports string
	for name, path := range importPaths {
		if regexp.MustCompile(`[^\w.]` + name + `\.[A-Z]`).MatchString(block) {
			imports += fmt.Sprintf("import %q\n", path)
		}
	}
	return "package main\n" + imports + block
}

// An example with a recording runs twice: to record from the workspace's route, and to replay.
func TestGoExamples(t *testing.T) {
	t.Parallel()
	needPrograms(t)
	for _, p := range pages {
		if len(p.blocks("go")) == 0 || compiledOnly[p.name()] != "" {
			continue
		}
		t.Run(p.name(), func(t *testing.T) {
			t.Parallel()
			d := newWorkspace(t, p)
			d.serve("llmbus serve")
			d.run("mkdir testdata && llmbus export s1 > testdata/session.jsonl")
			for n, block := range p.blocks("go") {
				name := "Test_" + exampleName(p, n)
				if own := testName.FindStringSubmatch(block); own != nil {
					name = own[1]
				}
				runs := []string{""}
				if strings.Contains(block, "bustest.Recording") {
					runs = []string{"LLMBUS_RECORD=1", "LLMBUS_CONFIG="}
				}
				for _, variable := range runs {
					if output := d.run(variable + " examples -test.v -test.run '^" + name + "$'"); !strings.Contains(output, "--- PASS: "+name) {
						t.Errorf("%s did not run:\n%s", name, output)
					}
				}
			}
		})
	}
}

func TestAProgramServesACallOnItsOwnServer(t *testing.T) {
	t.Parallel()
	needPrograms(t)
	if output := newWorkspace(t, page{}).run("examples -test.v -test.run '^TestOwnServer$'"); !strings.Contains(output, "--- PASS: TestOwnServer") {
		t.Error(output)
	}
}
