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
		var all Grant
		for _, g := range role.Grants {
			all.Publish, all.Deny, all.Subscribe = append(all.Publish, g.Publish...), append(all.Deny, g.Deny...), append(all.Subscribe, g.Subscribe...)
		}
		fmt.Fprintf(&b, "\n%s_PERMISSIONS: {\n  publish: {\n%s%s  }\n  subscribe: {\n%s  }\n}\n",
			strings.ToUpper(role.Name), list("allow", all.Publish), list("deny", all.Deny), list("allow", all.Subscribe))
	}
	return b.String()
}

func list(key string, subjects []string) string {
	if len(subjects) == 0 {
		return ""
	}
	slices.Sort(subjects)
	return "    " + key + ": [\n      \"" + strings.Join(slices.Compact(subjects), "\"\n      \"") + "\"\n    ]\n"
}
