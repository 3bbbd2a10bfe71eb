// Package rawjson works on JSON as text, so that what passes through keeps its order and its spelling.
package rawjson
