package access

import (
	"fmt"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/pkg/journal"
)

// ServerConfig returns NATS configuration that defines a variable for each role, such as AGENT_PERMISSIONS.
func ServerConfig(n journal.Names) string {
	var b strings.Builder
	fmt.Fprintf(&b, "# Written by `llmbus provision --permissions --namespace %s`.\n", n.Namespace)
	for _, role := range Roles(n) {
		var publish, subscribe []string
		for _, g := range role.Grants {
			publish, subscribe = append(publish, g.Publish...), append(subscribe, g.Subscribe...)
		}
		fmt.Fprintf(&b, "\n%s_PERMISSIONS: {\n  publish: %s\n  subscribe: %s\n}\n", strings.ToUpper(role.Name), list(publish), list(subscribe))
	}
	return b.String()
}

func list(subjects []string) string {
	slices.Sort(subjects)
	return "[\n    \"" + strings.Join(slices.Compact(subjects), "\"\n    \"") + "\"\n  ]"
}
