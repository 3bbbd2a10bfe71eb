package config

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"

	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/pkg/llm/models"
)

type valueError struct {
	node ast.Node
	error
}

// explain words a decoding error. It never quotes the file, which may hold a key by mistake.
func (c Config) explain(err error) error {
	if value, ok := errors.AsType[valueError](err); ok {
		return fmt.Errorf("%s, line %d: %w", c.path, value.node.GetToken().Position.Line, value.error)
	}
	located, ok := errors.AsType[yaml.Error](err)
	if !ok || located.GetToken() == nil {
		return fmt.Errorf("%s: %s", c.path, yaml.FormatError(err, false, false))
	}
	message, token := located.GetMessage(), located.GetToken()
	if _, unknown := errors.AsType[*yaml.UnknownFieldError](err); unknown {
		message = fmt.Sprintf("unknown key %.40q%s", token.Value, hint(token.Value))
	}
	if mistyped, ok := errors.AsType[*yaml.TypeError](err); ok && mistyped.DstType.Kind() == reflect.Float64 {
		message = "want a number, such as 0.1"
	}
	if shape, ok := errors.AsType[*yaml.UnexpectedNodeTypeError](err); ok && shape.Expected == ast.SequenceType {
		message = "want a list: put it in brackets, as in [a, b]"
	}
	switch line := c.line(token.Position.Line); {
	case strings.Contains(message, "escape"):
		message += ": put a pattern or a path with backslashes in single quotes"
	case strings.Contains(line, " ${") && strings.Contains(message, "must be specified"):
		message += ": put a value with ${NAME} in quotes"
	case strings.ContainsRune(line, '\u00a0'):
		message += " (the line has a no-break space: type a plain one)"
	case strings.HasPrefix(strings.TrimLeft(line, " "), "\t") && strings.Contains(message, "\t"):
		message = "YAML is indented with spaces, and this line has a tab"
	}
	return fmt.Errorf("%s, line %d: %s", c.path, token.Position.Line, message)
}

// line returns a line of the file, counted from 1.
func (c Config) line(number int) string {
	if lines := strings.Split(string(c.source), "\n"); number >= 1 && number <= len(lines) {
		return lines[number-1]
	}
	return ""
}

// sections are the types whose keys a hint may suggest.
var sections = []reflect.Type{
	reflect.TypeFor[Config](), reflect.TypeFor[Route](), reflect.TypeFor[Retry](), reflect.TypeFor[Storage](), reflect.TypeFor[Client](), reflect.TypeFor[Member](),
	reflect.TypeFor[retention.Policy](), reflect.TypeFor[models.Model](), reflect.TypeFor[models.Price](), reflect.TypeFor[models.Rates](),
}

func hint(unknown string) string {
	loose := strings.NewReplacer("_", "", "-", "", " ", "").Replace(unknown)
	if strings.EqualFold(loose, "apiKey") {
		return ": keys stay out of this file; put the key in a variable and name that in apiKeyEnv, or name a file in apiKeyFile"
	}
	if strings.EqualFold(loose, "token") {
		return ": tokens stay out of this file; name a variable in tokenEnv, or a file in tokenFile"
	}
	for _, section := range sections {
		for field := range section.Fields() {
			if known := field.Tag.Get("yaml"); known == unknown {
				return ": it belongs in another section; check its indentation"
			} else if strings.EqualFold(known, loose) {
				return ": did you mean " + known + "?"
			}
		}
	}
	return ""
}

// errorAt blames the value under the given keys, or the nearest one above it that the file has.
func (c Config) errorAt(cause error, keys ...string) error {
	where := strings.Join(keys, ".")
	if file, err := parser.ParseBytes(c.source, 0); err == nil && c.path != "" {
		for n := len(keys); n > 0; n-- {
			path := (&yaml.PathBuilder{}).Root()
			for _, key := range keys[:n] {
				path = path.Child(key)
			}
			if node, err := path.Build().FilterFile(file); err == nil && node != nil {
				return fmt.Errorf("%s, line %d: %s: %w", c.path, node.GetToken().Position.Line, where, cause)
			}
		}
	}
	return fmt.Errorf("%s: %w", where, cause)
}
