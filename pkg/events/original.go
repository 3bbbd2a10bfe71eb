package events

import (
	"reflect"

	"github.com/goccy/go-json"
)

// Original is an event as DeepSeek Harness wrote it, with the fields that this
// package's structs lack. Seal and AppendLines write it in the place of
// Event.Data, so whoever changes the data must drop it.
type Original struct {
	// Data is the data as the bus carries it: a chunk in a list of one, a message with its sourceEventSeqs.
	Data json.RawMessage
	// Beside is an object of the line's further fields, such as surfaceOp.
	Beside json.RawMessage
}

// members is a JSON object whose fields are only passed on.
type members map[string]json.RawMessage

// membersOf returns none if raw is no object.
func membersOf(raw []byte, without ...string) members {
	var m members
	if json.Unmarshal(raw, &m) != nil || m == nil {
		return members{}
	}
	for _, key := range without {
		delete(m, key)
	}
	return m
}

// move does nothing if the field is absent.
func (m members) move(key string, to members) {
	if value, ok := m[key]; ok {
		to[key] = value
		delete(m, key)
	}
}

// plainJSON encodes a value that cannot fail to: strings, integers, and JSON that was just parsed.
func plainJSON(v any) []byte {
	raw, _ := json.MarshalWithOption(v, json.DisableHTMLEscape())
	return raw
}

func (r *row) originalHeader() *Original {
	return &Original{Data: plainJSON(membersOf(r.line, "type")), Beside: json.RawMessage("{}")}
}

// original returns nil for a chunk that loses nothing in its struct, so that it can join a run.
func (r *row) original(decoded Data) *Original {
	data, beside := r.Data, membersOf(r.line, "type", "seq", "time", "data", "traceparent")
	switch d := decoded.(type) {
	case *Run:
		if len(beside) == 0 && sameValue(data, plainJSON(chunkData{d.Turn, d.Step, d.Attempt, d.Chunks[0]})) {
			return nil
		}
		fields := membersOf(data, "chunk")
		fields["chunks"] = plainJSON([]json.RawMessage{membersOf(data)["chunk"]})
		data = plainJSON(fields)
	case *Message:
		fields := membersOf(data)
		beside.move("sourceEventSeqs", fields)
		data = plainJSON(fields)
	}
	return &Original{Data: data, Beside: plainJSON(beside)}
}

// inFile undoes what original did for the bus.
func (o *Original) inFile(decoded Data) (data, beside []byte) {
	switch decoded.(type) {
	case *Run:
		var run struct {
			Chunks [1]json.RawMessage `json:"chunks"`
		}
		_ = json.Unmarshal(o.Data, &run) // it has been decoded before
		fields := membersOf(o.Data, "chunks")
		fields["chunk"] = run.Chunks[0]
		return plainJSON(fields), o.Beside
	case *Message:
		fields, outer := membersOf(o.Data), membersOf(o.Beside)
		fields.move("sourceEventSeqs", outer)
		return plainJSON(fields), plainJSON(outer)
	default:
		return o.Data, o.Beside
	}
}

// sameValue compares two JSON texts, whatever their spelling and order of keys.
func sameValue(a, b []byte) bool {
	if string(a) == string(b) {
		return true
	}
	var left, right any
	return json.Unmarshal(a, &left) == nil && json.Unmarshal(b, &right) == nil && reflect.DeepEqual(left, right)
}
