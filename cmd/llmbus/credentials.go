package main

import (
	"os"
	"strings"

	"github.com/llmbus/llmbus/internal/config"
)

// checkCredentials keeps a provider key from being served behind the public default passwords of compose.yaml.
// That file lists each of its credentials as NAME=value in LLMBUS_KEYS_REQUIRE. The value is empty if it is not set.
func (s settings) checkCredentials() error {
	var public []string
	for entry := range strings.FieldsSeq(os.Getenv("LLMBUS_KEYS_REQUIRE")) {
		if name, value, isEntry := strings.Cut(entry, "="); isEntry && (value == "" || value == "local-token") {
			public = append(public, name)
		}
	}
	for name, route := range s.Routes {
		if len(public) > 0 && config.MayHoldSecret(route) {
			return usagef("route %s has a key or headers, which any user of this machine could spend with compose.yaml's public passwords: set your own %s in .env, as docs/operating.md shows", name, strings.Join(public, ", "))
		}
	}
	return nil
}
