package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// reference matches ${NAME}, also when it is not closed, and the escape $${.
var reference = regexp.MustCompile(`\$\$\{|\$\{[^}]*\}?`)

// expandHeaders returns a route's headers with each ${NAME} replaced, and the values that it put in.
func (r Route) expandHeaders(getenv func(string) string) (headers map[string]string, secrets []string, err error) {
	headers = map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(r.Headers)) {
		value, inserted, err := expand(r.Headers[name], getenv)
		if err != nil {
			name, _, _ = strings.Cut(name, ":") // a whole header line typed as the name has its value after the colon
			return nil, nil, fmt.Errorf("%s: %w", name, err)
		}
		headers[name], secrets = value, append(secrets, inserted...)
	}
	return headers, secrets, nil
}

// expandMCPTokens returns a route's tokens for MCP servers with each ${NAME} replaced.
func (r Route) expandMCPTokens(getenv func(string) string) (map[string]string, error) {
	tokens := map[string]string{}
	for _, server := range slices.Sorted(maps.Keys(r.MCPTokens)) {
		token, _, err := expand(r.MCPTokens[server], getenv)
		if err != nil {
			return nil, err
		}
		tokens[server] = token
	}
	return tokens, nil
}

// expand replaces each ${NAME} in a text, and also returns the values that it put in.
func expand(text string, getenv func(string) string) (expanded string, inserted []string, err error) {
	expanded = reference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$${" {
			return "${"
		}
		value, mistake := resolveReference(match, getenv)
		inserted, err = append(inserted, value), cmp.Or(err, mistake)
		return value
	})
	return expanded, inserted, err
}

// resolveReference never quotes a value, or a name that may be a secret pasted in its place.
func resolveReference(text string, getenv func(string) string) (string, error) {
	variable, closed := strings.CutSuffix(strings.TrimPrefix(text, "${"), "}")
	if !closed || !variableName.MatchString(variable) {
		return "", errors.New("write a variable as ${NAME}, and a plain ${ as $${")
	}
	value := strings.TrimSpace(getenv(variable))
	if looksLikeKey(variable) {
		variable = "that it names"
	}
	switch {
	case value == "":
		return "", fmt.Errorf("the variable %s is not set where the caller runs", variable)
	case !httpguts.ValidHeaderFieldValue(value):
		return "", fmt.Errorf("the variable %s holds a line break or a control character", variable)
	default:
		return value, nil
	}
}
