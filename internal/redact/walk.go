package redact

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// fields names the strings that are not plain text, by field or by struct and field. Any other string is.
var fields = map[string]func(*pass, string) string{
	"Header.ID": (*pass).id, "ParentSession": (*pass).id, "RootSession": (*pass).id, "Session": (*pass).id, "Child": (*pass).id,
	"CallID": (*pass).id, "RunID": (*pass).id, "RetryID": (*pass).id, "Key": (*pass).id, "ParentToolCall": (*pass).id, "Owner": (*pass).id,

	"Block.ID": (*pass).toolCallID, "Chunk.ID": (*pass).toolCallID, "ToolCallID": (*pass).toolCallID, "Source.CallID": (*pass).toolCallID,

	"Digest": (*pass).digest, "Scope": (*pass).digest,

	// These are llmbus's own words.
	"Mode": unchanged, "Source.Kind": unchanged, "ReasoningEffort": unchanged,
	// These are redacted whole: see pass.attempt and pass.block.
	"Chunk.Text": unchanged, "Chunk.ArgumentsDelta": unchanged, "Block.Data": unchanged,
}

func unchanged(_ *pass, text string) string { return text }

// redacted returns a redacted copy of a value.
func redacted[T any](p *pass, value T) T {
	p.walk(reflect.ValueOf(&value).Elem())
	return value
}

// walk redacts a value in place. It first copies whatever the value points to, which others may share.
func (p *pass) walk(v reflect.Value) {
	if v.IsZero() || p.special(v.Addr().Interface()) {
		return
	}
	switch v.Kind() {
	case reflect.String:
		if v.Type() == reflect.TypeFor[string]() { // a named type is a set of constants, such as llm.Role
			v.SetString(p.text(v.String()))
		}
	case reflect.Pointer:
		v.Set(p.copyOf(v.Elem()).Addr())
	case reflect.Interface:
		v.Set(p.copyOf(v.Elem()))
	case reflect.Struct:
		p.walkFields(v)
	case reflect.Slice:
		if v.Len() > 0 && !v.Index(0).CanInt() && !v.Index(0).CanUint() {
			v.Set(reflect.AppendSlice(reflect.Zero(v.Type()), v))
			for i := range v.Len() {
				p.walk(v.Index(i))
			}
		}
	case reflect.Map:
		copied, keys := reflect.MakeMap(v.Type()), v.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return cmp.Compare(a.String(), b.String()) }) // two keys may become one
		for _, key := range keys {
			copied.SetMapIndex(p.copyOf(key), p.copyOf(v.MapIndex(key)))
		}
		v.Set(copied)
	default:
	}
}

func (p *pass) copyOf(v reflect.Value) reflect.Value {
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	p.walk(copied)
	return copied
}

func (p *pass) walkFields(v reflect.Value) {
	for i := range v.NumField() {
		switch field := v.Field(i); {
		case !field.CanSet() || field.IsZero():
		case field.Kind() == reflect.String:
			name := v.Type().Field(i).Name
			redact, named := fields[v.Type().Name()+"."+name]
			if !named {
				redact, named = fields[name]
			}
			if named {
				field.SetString(redact(p, field.String()))
				continue
			}
			fallthrough
		default:
			p.walk(field)
		}
	}
}

// special handles the types that need more than a walk, and reports whether nothing is left to do.
func (p *pass) special(pointer any) (done bool) {
	switch v := pointer.(type) {
	case *json.RawMessage:
		*v = p.json(*v)
	case *llm.RawJSON:
		*v = llm.RawJSON(p.json(p.withoutOpaque([]byte(*v))))
	case *llm.ReplayState:
		*v = p.state(*v)
		return false
	case *events.Type:
		*v = events.Type(p.id(string(*v)))
	case *llm.Chunk:
		return v.Type == llm.ChunkTextDelta && v.Response == nil // nearly all chunks are, and have nothing else
	case *llm.Block:
		*v = p.block(*v)
		return false
	case *llm.Message:
		p.reply(v)
		return false
	default:
		return false
	}
	return true
}

// reply redacts what spans the text blocks of a model's message.
func (p *pass) reply(m *llm.Message) {
	if m.Role != llm.RoleAssistant || len(m.Content) < 2 {
		return
	}
	m.Content = slices.Clone(m.Content)
	types := make([]llm.BlockType, len(m.Content))
	for i, b := range m.Content {
		types[i] = b.Type
	}
	p.joinedText(types, func(i int) []*string { return []*string{&m.Content[i].Text} })
}

func isDataURL(text string) bool {
	return strings.HasPrefix(text, "data:") && strings.Contains(text[:min(len(text), 128)], ";base64,")
}
