package money

import (
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
)

// UnmarshalYAML reads the digits as typed, so that no float rounds them. An error knows its line.
func (a *USD) UnmarshalYAML(node ast.Node) (err error) {
	if *a, err = Parse(strings.TrimSpace(node.GetToken().Value)); err != nil {
		return &yaml.SyntaxError{Message: err.Error(), Token: node.GetToken()}
	}
	return nil
}
