package models

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
)

var dollars = regexp.MustCompile(`^(\d{0,9})(?:\.(\d{1,6})0*)?$`)

// UnmarshalYAML reads dollars from the digits as typed, so that no float rounds them.
func (r *Rate) UnmarshalYAML(node ast.Node) error {
	parts := dollars.FindStringSubmatch(scalar(node))
	if parts == nil || parts[0] == "" {
		return notA(node, "price: give US dollars for a million tokens, such as 0.25, with at most six decimals")
	}
	millionths, err := strconv.ParseInt(parts[1]+(parts[2] + "000000")[:6], 10, 64)
	*r = Rate(millionths)
	return err
}

// UnmarshalYAML refuses 128.000, which YAML would read as 128.
func (t *Tokens) UnmarshalYAML(node ast.Node) error {
	count, err := strconv.ParseUint(strings.ReplaceAll(scalar(node), "_", ""), 10, 31)
	if err != nil || count == 0 {
		return notA(node, "number of tokens: give one above 0 in digits, such as 128000")
	}
	*t = Tokens(count)
	return nil
}

var supportWords = map[string]Support{"yes": Yes, "true": Yes, "no": No, "false": No, "withoutthinking": WithoutThinking}

// UnmarshalYAML also takes true and false.
func (s *Support) UnmarshalYAML(node ast.Node) error {
	*s = supportWords[strings.ToLower(scalar(node))]
	if *s == "" {
		return notA(node, "choice here: want yes, no or withoutThinking")
	}
	return nil
}

func scalar(node ast.Node) string { return strings.TrimSpace(node.GetToken().Value) }

// notA returns an error that knows its line.
func notA(node ast.Node, what string) error {
	return &yaml.SyntaxError{Message: fmt.Sprintf("%.40q is not a %s", scalar(node), what), Token: node.GetToken()}
}
