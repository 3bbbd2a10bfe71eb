package config

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
)

// Text is a value as it was typed, where YAML would read 1.10 or 007 as a number and lose digits.
type Text string

// UnmarshalYAML implements yaml.NodeUnmarshaler.
func (t *Text) UnmarshalYAML(node ast.Node) error {
	switch node.(type) {
	case *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode:
		*t = Text(scalar(node))
		return nil
	default:
		return yaml.NodeToValue(node, (*string)(t))
	}
}

// Duration is a length of time with its unit, such as 500ms.
type Duration time.Duration

// UnmarshalYAML implements yaml.NodeUnmarshaler.
func (d *Duration) UnmarshalYAML(node ast.Node) error {
	text := scalar(node)
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed < 0 {
		return valueError{node, fmt.Errorf("%.40q is not a duration: give a number and its unit, such as 500ms, 30s, 5m or 1h", text)}
	}
	*d = Duration(parsed)
	return nil
}

// Size is a number of bytes, such as 20GiB.
type Size int64

// UnmarshalYAML implements yaml.NodeUnmarshaler.
func (s *Size) UnmarshalYAML(node ast.Node) error {
	text := scalar(node)
	parsed, err := humanize.ParseBytes(text)
	// The parser drops commas, and would read 1,5GiB as 15GiB.
	if err != nil || int64(parsed) <= 0 || strings.Contains(text, ",") {
		return valueError{node, fmt.Errorf("%.40q is not a size: give one such as 500MiB or 1.5GiB", text)}
	}
	if parsed < 1<<10 {
		return valueError{node, fmt.Errorf("%.40q is %d bytes, which hold no call: give its unit, as in 500MiB or 20GiB", text, parsed)}
	}
	*s = Size(parsed)
	return nil
}

// Count is a whole number that is not negative.
type Count int

// UnmarshalYAML implements yaml.NodeUnmarshaler.
func (c *Count) UnmarshalYAML(node ast.Node) error {
	parsed, err := strconv.ParseUint(scalar(node), 10, 31)
	if err != nil {
		return valueError{node, errors.New(strconv.Quote(scalar(node)) + " is not a whole number from 0 up")}
	}
	*c = Count(parsed)
	return nil
}

func scalar(node ast.Node) string { return strings.TrimSpace(node.GetToken().Value) }

// Pattern is a regular expression in Go's syntax.
type Pattern struct{ Regexp *regexp.Regexp }

// UnmarshalYAML implements yaml.NodeUnmarshaler.
func (p *Pattern) UnmarshalYAML(node ast.Node) error {
	var text string
	err := yaml.NodeToValue(node, &text)
	if err != nil {
		return valueError{node, errors.New("ignore: want a regular expression; put it in single quotes")}
	}
	if p.Regexp, err = regexp.Compile(text); err != nil {
		return valueError{node, fmt.Errorf("ignore: %w", err)}
	}
	return nil
}
