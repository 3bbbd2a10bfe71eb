//go:build unix

package manual

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"
)

const module = "github.com/llmbus/llmbus"

// programs is a folder for what the tests build.
var programs string

func TestMain(m *testing.M) {
	programs = must(os.MkdirTemp("", "llmbus-manual"))
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		os.RemoveAll(programs)
		os.Exit(code)
	}))
}

// build makes llmbus, and the examples of every page as a test binary. The
// examples are a module of their own, so they can use only what a reader can.
var build = sync.OnceValue(func() error {
	dir := filepath.Join(programs, "source")
	requirements := strings.Replace(string(must(os.ReadFile(filepath.Join(root, "go.mod")))), "module "+module, "module examples", 1)
	write(filepath.Join(dir, "go.mod"), fmt.Sprintf("%s\nrequire %s v0.0.0\nreplace %[2]s => %q\n", requirements, module, root))
	write(filepath.Join(dir, "go.sum"), string(must(os.ReadFile(filepath.Join(root, "go.sum")))))
	must(0, os.CopyFS(dir, os.DirFS("testdata")))
	for _, p := range pages {
		for n, block := range p.blocks("go") {
			write(filepath.Join(dir, exampleName(p, n)+"_test.go"), exampleSource(exampleName(p, n), block))
		}
	}
	for _, args := range [][]string{
		{"build", "-ldflags=-s -w", "-o", programs, module + "/cmd/llmbus"},
		{"test", "-c", "-vet=off", "-ldflags=-s -w", "-o", filepath.Join(programs, "examples")},
	} {
		cmd := exec.Command("go", args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOFLAGS=-buildvcs=false", "GOWORK=off")
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("go %s: %w\n%s", args[0], err, output)
		}
	}
	return nil
})

func needPrograms(t *testing.T) {
	t.Helper()
	if err := build(); err != nil {
		t.Fatal(err)
	}
}
