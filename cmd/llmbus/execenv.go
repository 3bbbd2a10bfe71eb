package main

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

const (
	openAIBaseURL    = "OPENAI_BASE_URL"
	anthropicBaseURL = "ANTHROPIC_BASE_URL"
	// standInKey satisfies an SDK where the private bus needs no token.
	standInKey = "llmbus-exec"
	// minSecret keeps a short value, such as "1", from taking other variables with it.
	minSecret = 12
)

// vendorSecret matches the variables in which model vendors' SDKs look for credentials, with any prefix or suffix.
var vendorSecret = regexp.MustCompile(`(?i)(^|_)(` +
	`OPENAI|AZURE_AI|AZURE_INFERENCE|CODEX|ANTHROPIC|CLAUDE|GEMINI|GOOGLE_GENERATIVE_AI|GOOGLE_GENAI|VERTEX|DEEPSEEK|OPENROUTER|` +
	`MISTRAL|GROQ|XAI|COHERE|TOGETHER|TOGETHERAI|FIREWORKS|PERPLEXITY|PPLX|CEREBRAS|SAMBANOVA|DEEPINFRA|MOONSHOT|DASHSCOPE|ZHIPUAI|` +
	`MINIMAX|VOYAGE|REPLICATE|OLLAMA|LITELLM|PORTKEY|HELICONE|AI_GATEWAY` +
	`)_(\w+_)?(KEYS?|APIKEY|TOKEN|SECRET|HEADERS)(_|\d|$)|^(GOOGLE_API_KEY|AZURE_API_KEY|CO_API_KEY|NVIDIA_API_KEY|HF_TOKEN|AWS_BEARER_TOKEN_BEDROCK)$`)

// otherBus matches the variables that would lead an llmbus client to another bus, or open one to it.
var otherBus = regexp.MustCompile(`(?i)^LLMBUS_(NATS|NATS_\w+|TOKEN|NAMESPACE|DATA|CONFIG)$`)

// programEnvironment returns an environment with no real key, in which SDKs find the private bus.
// Besides the named variables it leaves out any other that holds a copy of a key.
func programEnvironment(inherited, named []string, to endpoints) (env []string) {
	var secrets []string
	noProxy := "127.0.0.1"
	for _, entry := range inherited {
		name, value, _ := strings.Cut(entry, "=")
		switch {
		case vendorSecret.MatchString(name) || slices.ContainsFunc(named, func(n string) bool { return strings.EqualFold(n, name) }):
			if value = strings.TrimSpace(value); len(value) >= minSecret {
				secrets = append(secrets, value)
			}
		case strings.EqualFold(name, "NO_PROXY") && value == "*":
			noProxy = value
		case strings.EqualFold(name, "NO_PROXY") && value != "" && noProxy != "*":
			noProxy = value + "," + noProxy
		case !otherBus.MatchString(name):
			env = append(env, entry)
		}
	}
	env = slices.DeleteFunc(env, func(entry string) bool {
		return slices.ContainsFunc(secrets, func(secret string) bool { return strings.Contains(entry, secret) })
	})
	key := cmp.Or(to.token, standInKey)
	if to.token != "" {
		env = append(env, tokenVariable+"="+to.token, "LLMBUS_NATS_TOKEN="+to.token)
	}
	// Of equal names, os/exec takes the last.
	return append(env,
		openAIBaseURL+"="+to.http+"/v1", "OPENAI_API_BASE="+to.http+"/v1", "OPENAI_API_KEY="+key,
		anthropicBaseURL+"="+to.http, "ANTHROPIC_API_KEY="+key,
		"LLMBUS_NATS="+to.nats, "NO_PROXY="+noProxy, "no_proxy="+noProxy,
	)
}
