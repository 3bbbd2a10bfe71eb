package config_test

import (
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/config"
)

func TestMistakesInPoolsAndClientsAreNamed(t *testing.T) {
	const pasted = "sk-ant-api03-AbCdEf0123456789xyz"
	route := func(settings string) string { return "routes: {main: {dialect: anthropic, " + settings + "}}\n" }
	for text, want := range map[string]string{
		route("apiKeyEnv: A, apiKeyFile: a"):                       "not both",
		route("apiKeyFile: " + pasted):                             "give the path of a file",
		route("pool: [{apiKeyEnv: A}, {apiKeyEnv: A}]"):            "member 2: another member is called",
		route("pool: [{apiKeyEnv: " + pasted + "}]"):               "member 1: give the name of the variable",
		route("pool: [{baseURL: ftp://x}]"):                        "member 1: baseURL must be",
		route("pool: [{weight: 0.5}]"):                             "not a whole number",
		route("pool: [{apiKey: " + pasted + "}]"):                  "keys stay out of this file",
		route("pool: [{apiKeyFile: absent}]"):                      "member 1: open absent",
		route("") + "clients: {a: {tokenEnv: A, routes: [other]}}": `there is no route "other"`,
		"clients: {a: {tokenEnv: A, routes: []}}":                  "routes is empty",
		"clients: {a: {}}":                                         "give either tokenEnv or tokenFile",
		"clients: {a: {token: " + pasted + "}}":                    "tokens stay out of this file",
		"clients: {a: {tokenEnv: " + pasted + "}}":                 "the name of the variable",
		"clients: {a b: {tokenEnv: A}}":                            "bad client id",
		"clients: {a: {tokenEnv: UNSET}}":                          "UNSET is not set",
		"clients: {a: {tokenEnv: ADMIN}}":                          "LLMBUS_TOKEN and client a have the same token",
	} {
		getenv := func(name string) string { return strings.TrimPrefix(name, "UNSET") }
		c, err := config.Parse("llmbus.yaml", []byte(text))
		if err == nil {
			_, err = c.Build(getenv)
		}
		if err == nil {
			_, err = c.BuildClients(getenv, "ADMIN")
		}
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), pasted) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestKeyFilesAndMembersMayHoldSecrets(t *testing.T) {
	for _, r := range []config.Route{{APIKeyFile: "key"}, {Pool: []config.Member{{}, {APIKeyEnv: "A"}}}, {Pool: []config.Member{{BaseURL: "http://u:p@localhost"}}}} {
		if !config.MayHoldSecret(r) {
			t.Errorf("%+v passes for having no secret", r)
		}
	}
}
