package config

import (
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
		var mistakes []error
		headers[name] = reference.ReplaceAllStringFunc(r.Headers[name], func(text string) string {
			if text == "$${" {
				return "${"
			}
			value, err := resolveReference(text, getenv)
			if err != nil {
				mistakes = append(mistakes, err)
			}
			secrets = append(secrets, value)
			return value
		})
		if len(mistakes) > 0 {
			name, _, _ = strings.Cut(name, ":") // a whole header line typed as the name has its value after the colon
			return nil, nil, fmt.Errorf("%s: %w", name, mistakes[0])
		}
	}
	return headers, secrets, nil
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
