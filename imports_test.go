package llmbus_test

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// What a user imports is what the user has to download, build and audit.
func TestPublicPackagesLinkFewModules(t *testing.T) {
	t.Parallel()
	const heavy = `grpc|prometheus|opentelemetry.io/otel/(sdk|exporters)|anthropic|openai|google.golang.org|modelcontextprotocol`
	for pkg, unwanted := range map[string]string{"./bustest": heavy, ".": heavy + "|nats-server"} {
		listed, err := exec.Command("go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", pkg).Output()
		if err != nil {
			t.Fatal(err)
		}
		modules := slices.Compact(slices.Sorted(strings.FieldsSeq(string(listed))))
		t.Logf("%s links %d modules", pkg, len(modules))
		if len(modules) > 35 || slices.ContainsFunc(modules, regexp.MustCompile(unwanted).MatchString) {
			t.Errorf("want at most 35, and none like %s:\n%s", unwanted, strings.Join(modules, "\n"))
		}
	}
}
