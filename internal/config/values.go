package config

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/goccy/go-yaml/ast"
)

// scalarReaders has, for each Go type of a setting, what turns its text into one that the YAML decoder reads rightly.
// Left to itself, the decoder takes 1.5 for the count 1, and the model 1.10 for "1.1".
var scalarReaders = map[reflect.Type]func(text string) (string, error){
	reflect.TypeFor[string]():        func(text string) (string, error) { return text, nil },
	reflect.TypeFor[int]():           readCount,
	reflect.TypeFor[int64]():         readSize,
	reflect.TypeFor[time.Duration](): readDuration,
}

// readScalars applies scalarReaders and checkKeys throughout a node that stands under a key, and will be decoded into the type t.
func readScalars(node *ast.Node, under string, t reflect.Type) error {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch n := (*node).(type) {
	case *ast.AnchorNode:
		return readScalars(&n.Value, under, t)
	case *ast.TagNode:
		return readScalars(&n.Value, under, t)
	case *ast.MappingNode:
		if err := checkKeys(n); err != nil && !slices.Contains(namedByUser, under) {
			return err
		}
		for _, entry := range n.Values {
			if err := readScalars(&entry.Value, scalar(entry.Key), typeUnder(t, entry.Key)); err != nil {
				return err
			}
		}
	case *ast.SequenceNode:
		if t.Kind() == reflect.String {
			return valueError{n, errors.New("want text, not a list: put a pattern in single quotes")}
		}
		for i := range n.Values {
			if err := readScalars(&n.Values[i], under, typeUnder(t, nil)); err != nil {
				return err
			}
		}
	case *ast.StringNode, *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode:
		if read := scalarReaders[t]; read != nil {
			text, err := read(n.GetToken().Value)
			if err != nil {
				return valueError{n, err}
			}
			*node = &ast.StringNode{BaseNode: &ast.BaseNode{}, Token: n.GetToken(), Value: text}
		}
	}
	return nil
}

// namedByUser are the sections whose keys are the user's own names, which may be numbers.
var namedByUser = []string{"routes", "models", "headers", "clients", "labels"}

// checkKeys refuses a key that is not text, as the 000 in {context: 128,000} is.
// The decoder would silently drop the whole section that has one.
func checkKeys(section *ast.MappingNode) error {
	for _, entry := range section.Values {
		switch entry.Key.(type) {
		case *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode, *ast.NullNode, *ast.InfinityNode, *ast.NanNode:
			return valueError{entry.Key, fmt.Errorf("unknown key %.40q: if it is part of a number, write that with no comma", scalar(entry.Key))}
		}
	}
	return nil
}

// typeUnder returns the type of a mapping's value or, with no key, of a list's item.
func typeUnder(t reflect.Type, key ast.MapKeyNode) reflect.Type {
	switch {
	case key != nil && key.IsMergeKey():
		return t
	case t.Kind() == reflect.Map, t.Kind() == reflect.Slice:
		return t.Elem()
	case t.Kind() == reflect.Struct && key != nil:
		for field := range t.Fields() {
			if field.Tag.Get("yaml") == scalar(key) {
				return field.Type
			}
		}
	}
	return reflect.TypeFor[any]() // the decoder says what is wrong
}

func readDuration(text string) (string, error) {
	parsed, err := ParseDuration(text)
	if err != nil {
		return "", fmt.Errorf("%.40q is not a duration: give a number and its unit, such as 500ms, 30s, 5m or 1h", text)
	}
	return parsed.String(), nil
}

func readSize(text string) (string, error) {
	parsed, err := humanize.ParseBytes(strings.TrimSpace(text))
	// The parser drops commas, and would read 1,5GiB as 15GiB.
	if err != nil || int64(parsed) <= 0 || strings.Contains(text, ",") {
		return "", fmt.Errorf("%.40q is not a size: give one such as 500MiB or 1.5GiB", text)
	}
	if parsed < 1<<10 {
		return "", fmt.Errorf("%.40q is %d bytes, which hold no call: give its unit, as in 500MiB or 20GiB", text, parsed)
	}
	return strconv.FormatUint(parsed, 10), nil
}

func readCount(text string) (string, error) {
	parsed, err := strconv.ParseUint(strings.TrimSpace(text), 10, 31)
	if err != nil {
		return "", fmt.Errorf("%.40q is not a whole number from 0 up", text)
	}
	return strconv.FormatUint(parsed, 10), nil
}

func scalar(node ast.Node) string { return strings.TrimSpace(node.GetToken().Value) }
