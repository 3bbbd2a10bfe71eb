package bustest_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/bustest"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
)

func TestAnotherUserCannotSpendWhileAKitRecords(t *testing.T) {
	for auth, refusal := range map[string]int{"": http.StatusForbidden, "token": http.StatusUnauthorized} {
		t.Run("LLMBUS_AUTH="+auth, func(t *testing.T) {
			nobody, dir := rig.AsNobody(t), t.TempDir()
			t.Setenv("LLMBUS_AUTH", auth)
			t.Setenv(bustest.RecordVariable, "1")
			config := filepath.Join(dir, "llmbus.yaml")
			text := fmt.Appendf(nil, "routes: {main: {dialect: openai-chat, baseURL: %q, model: m}}", mock.Start(t, mock.Success).URL)
			if err := os.WriteFile(config, text, 0o600); err != nil {
				t.Fatal(err)
			}
			kit := bustest.Start(t, bustest.Recording(filepath.Join(dir, "x.jsonl")), bustest.Config(config))
			kit.Ask(t, "hi")
			if err := nobody.Connect(regexp.MustCompile(`\w+@`).ReplaceAllString(kit.URL, ""), ""); !errors.Is(err, nats.ErrAuthorization) {
				t.Errorf("NATS: %v", err)
			}
			if status := nobody.Get(t, kit.HTTP+"/v1/models", "none"); status != refusal {
				t.Errorf("HTTP: status %d, want %d", status, refusal)
			}
			if auth != "" && (nobody.Connect(kit.URL, "") != nil || nobody.Get(t, kit.HTTP+"/v1/models", kit.APIKey) != http.StatusOK) {
				t.Error("the kit's own URL or API key is refused")
			}
		})
	}
}
