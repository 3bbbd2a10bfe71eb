package stack

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/pkg/bus"
)

// upWithKey starts the stack but for its caller, whose route it edits to send a key.
func upWithKey(t *testing.T, shell map[string]string) *stack {
	shell["DEEPSEEK_API_KEY"] = rig.Key
	s := up(t, layout{single: true, shell: shell, copies: map[string]int{"assembler": 1}})
	edited := filepath.Join(t.TempDir(), "llmbus.yaml")
	check(t, os.WriteFile(edited, []byte(strings.Replace(projectFile("deploy/llmbus.yaml"), "model: mock", "model: mock, apiKeyEnv: DEEPSEEK_API_KEY", 1)), 0o600))
	s.project.Services["caller"].Volumes[0].Source = edited
	return s
}

func TestAKeyIsNotServedBehindAPublicCredential(t *testing.T) {
	t.Parallel()
	s := upWithKey(t, map[string]string{})
	refused := func(shell map[string]string, variable string) {
		caller := s.project.Services["caller"]
		caller.Environment["LLMBUS_KEYS_REQUIRE"] = loadCompose(t, shell).Services["caller"].Environment["LLMBUS_KEYS_REQUIRE"]
		p := s.prepare("caller", "caller")
		cmd := p.command(p.argv...)
		defer time.AfterFunc(10*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		if output, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 2 || !strings.Contains(string(output), variable) {
			t.Fatalf("with a public %s, the caller ends with %v:\n%s", variable, cmd.ProcessState, output)
		}
	}
	own := ownCredentials()
	for variable := range own {
		shell := maps.Clone(own)
		delete(shell, variable)
		refused(shell, variable)
	}
	own["LLMBUS_TOKEN"] = "local-token" // as exported for an SDK, which outranks .env
	refused(own, "LLMBUS_TOKEN")
}

func TestAKeyIsServedBehindTheUsersOwnCredentials(t *testing.T) {
	t.Parallel()
	s := upWithKey(t, ownCredentials())
	s.launch("caller", "caller")
	s.awaitHealth(s.all()...)
	_, err := s.client("agent").NewSession(nil).Ask(rig.Context(t), bus.Prompt("hi"))
	check(t, err)
}
