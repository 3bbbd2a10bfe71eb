package gemini

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// partialArg sets one value of a call's arguments, or adds to a string. With no value it is null.
type partialArg struct {
	JSONPath string          `json:"jsonPath"`
	String   json.RawMessage `json:"stringValue"`
	Number   json.RawMessage `json:"numberValue"`
	Bool     json.RawMessage `json:"boolValue"`
}

// node is a JSON value that is built up by path. An object keeps the order of its keys.
type node struct {
	key      string
	children []*node
	byKey    map[string]*node // nil in an array

	literal json.RawMessage
	text    *strings.Builder
	joiner  wire.Joiner
}

const deepestPath = 200

// pathStep matches .name, [3], ['name'] or ["name"].
var pathStep = regexp.MustCompile(`^(?:\.([^.\[]+)|\[(\d+)\]|\['((?:[^'\\]|\\.)*)'\]|\["((?:[^"\\]|\\.)*)"\])`)

var unescapeKey = strings.NewReplacer(`\\`, `\`, `\'`, `'`, `\"`, `"`)

func (n *node) set(arg partialArg, reply *wire.Reply) error {
	rest := strings.TrimPrefix(arg.JSONPath, "$")
	for depth := 0; rest != ""; depth++ {
		step := pathStep.FindStringSubmatch(rest)
		if step == nil || depth == deepestPath {
			return fmt.Errorf("jsonPath %q is unreadable or too deep", arg.JSONPath)
		}
		rest = rest[len(step[0]):]
		if step[2] == "" {
			n = n.member(step[1] + unescapeKey.Replace(step[3]+step[4]))
		} else if n = n.element(step[2]); n == nil {
			return fmt.Errorf("jsonPath %q skips an element", arg.JSONPath)
		}
	}
	switch {
	case len(arg.String) > 0 && arg.String[0] == '"':
		if n.text == nil {
			n.text, n.joiner = &strings.Builder{}, reply.NewJoiner()
		}
		n.text.WriteString(n.joiner.Next(wire.Read[wire.Text](arg.String)))
	case rawjson.Present(arg.Number):
		n.literal = arg.Number
	case len(arg.Bool) > 0:
		n.literal = arg.Bool
	}
	return nil
}

func (n *node) member(key string) *node {
	if n.byKey == nil {
		n.byKey = map[string]*node{}
	}
	if n.byKey[key] == nil {
		n.byKey[key] = &node{key: key}
		n.children = append(n.children, n.byKey[key])
	}
	return n.byKey[key]
}

func (n *node) element(digits string) *node {
	index, err := strconv.Atoi(digits)
	if err != nil || index > len(n.children) {
		return nil
	}
	if index == len(n.children) {
		n.children = append(n.children, &node{})
	}
	return n.children[index]
}

func (n *node) appendJSON(dst []byte) []byte {
	switch {
	case n.text != nil:
		return append(dst, rawjson.Marshal(n.text.String()+n.joiner.Rest())...)
	case n.literal != nil:
		return append(dst, n.literal...)
	case n.children == nil:
		return append(dst, "null"...)
	}
	brackets := "[]"
	if n.byKey != nil {
		brackets = "{}"
	}
	separator := brackets[0]
	for _, child := range n.children {
		dst, separator = append(dst, separator), ','
		if n.byKey != nil {
			dst = append(append(dst, rawjson.Marshal(child.key)...), ':')
		}
		dst = child.appendJSON(dst)
	}
	return append(dst, brackets[1])
}
