package access

import (
	"fmt"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/topology"
)

// ServerConfig returns NATS configuration that defines a variable, such as
// AGENT_PERMISSIONS, for each role that is named, or for "all". The server
// refuses a variable that nothing uses, so it must get no more than it needs.
func ServerConfig(n topology.Names, domain string, only ...string) (string, error) {
	roles, known := Roles(n), []string{"all"}
	for _, role := range roles {
		known = append(known, role.Name)
	}
	for _, name := range only {
		if !slices.Contains(known, name) {
			return "", fmt.Errorf("unknown role %.40q: want any of %s", name, strings.Join(known, ", "))
		}
	}
	var b strings.Builder
	var domainFlag string
	if domain != "" {
		domainFlag = " --nats-domain " + domain
	}
	fmt.Fprintf(&b, "# Written by `llmbus provision --permissions %s --namespace %s%s`.\n", strings.Join(only, ","), n.Namespace, domainFlag)
	for _, role := range roles {
		if !slices.Contains(only, "all") && !slices.Contains(only, role.Name) {
			continue
		}
		var all Grant
		for _, g := range role.Grants {
			all.Publish, all.Deny, all.Subscribe = append(all.Publish, g.Publish...), append(all.Deny, g.Deny...), append(all.Subscribe, g.Subscribe...)
		}
		fmt.Fprintf(&b, "\n%s_PERMISSIONS: {\n  publish: {\n%s%s  }\n  subscribe: {\n%s  }\n}\n",
			strings.ToUpper(role.Name), list("allow", inDomain(domain, all.Publish)), list("deny", inDomain(domain, all.Deny)), list("allow", all.Subscribe))
	}
	return b.String(), nil
}

// inDomain adds each subject's form in a domain. The plain form stays, since a server of that domain checks it.
func inDomain(domain string, subjects []string) []string {
	both := slices.Clone(subjects)
	for _, subject := range subjects {
		both = append(both, natsconn.InDomain(domain, subject))
	}
	return both
}

func list(key string, subjects []string) string {
	if len(subjects) == 0 {
		return ""
	}
	slices.Sort(subjects)
	return "    " + key + ": [\n      \"" + strings.Join(slices.Compact(subjects), "\"\n      \"") + "\"\n    ]\n"
}
