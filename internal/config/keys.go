package config

import (
	"fmt"
	"slices"

	"github.com/goccy/go-yaml/ast"
)

// namedByUser are the sections whose keys are the user's own names, which may be numbers.
var namedByUser = []string{"routes", "models", "headers", "clients", "labels"}

// checkKeys refuses a key that is not text, as the 000 in {context: 128,000} is.
// The decoder would silently drop the whole section that has one.
func checkKeys(body ast.Node) (err error) {
	ast.Walk(keyChecker{found: &err}, body)
	return err
}

type keyChecker struct {
	section string
	found   *error
}

// Visit implements ast.Visitor.
func (k keyChecker) Visit(node ast.Node) ast.Visitor {
	entry, ok := node.(*ast.MappingValueNode)
	if !ok {
		return k
	}
	switch entry.Key.(type) {
	case *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode, *ast.NullNode, *ast.InfinityNode, *ast.NanNode:
		if *k.found == nil && !slices.Contains(namedByUser, k.section) {
			*k.found = valueError{entry.Key, fmt.Errorf("unknown key %.40q: if it is part of a number, write that with no comma", scalar(entry.Key))}
		}
	}
	return keyChecker{section: scalar(entry.Key), found: k.found}
}
