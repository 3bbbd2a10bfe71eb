package events

import (
	"bytes"
	"slices"

	"github.com/goccy/go-json"
)

// Original is an event as DeepSeek Harness wrote it, with the fields that this
// package's structs lack. Seal and AppendLines write it instead of
// Event.Data, so set Event.Original to nil when you change the data.
type Original struct {
	// Data is the line's "data"; for a header, the whole line without "type".
	Data json.RawMessage
	// Beside is an object of the line's further fields, such as surfaceOp, but not a message's sourceEventSeqs.
	Beside json.RawMessage
}

const sourceSeqs = "sourceEventSeqs"

func (r *row) originalHeader() *Original {
	fields := membersOf(r.line)
	fields.take("type")
	return &Original{Data: fields.object(), Beside: json.RawMessage("{}")}
}

// original returns the line as written, or nil for a chunk whose struct holds all its fields: that one can join a run.
func (r *row) original(decoded Data) *Original {
	if d, ok := decoded.(*Run); ok && len(r.beside) == 0 && sameValue(r.data, plainJSON(chunkData{d.Turn, d.Step, d.Attempt, d.Chunks[0]})) {
		return nil
	}
	return &Original{Data: bytes.Clone(r.data), Beside: r.beside.object()}
}

// onBus returns the data in the shape of llmbus's own: a chunk in a list, a message with its sourceEventSeqs.
func (o *Original) onBus(decoded Data) []byte {
	switch d := decoded.(type) {
	case *Run:
		fields := membersOf(o.Data)
		fields["chunks"] = slices.Concat([]byte("["), fields.take("chunk"), []byte("]"))
		return fields.object()
	case *Message:
		if fields := membersOf(o.Data); d.SourceEventSeqs != nil {
			fields[sourceSeqs] = plainJSON(d.SourceEventSeqs)
			return fields.object()
		}
	}
	return o.Data
}

// fromBus is the inverse of onBus. Only a run of one chunk has an Original.
func (o *Original) fromBus(decoded Data, raw []byte) *Original {
	fields := membersOf(raw)
	switch decoded.(type) {
	case *Run:
		var chunks []json.RawMessage
		_ = fields.decode("chunks", &chunks) // Open has decoded them once
		if len(chunks) != 1 {
			return nil
		}
		fields["chunk"] = chunks[0]
	case *Message:
		fields.take(sourceSeqs)
	default:
		return &Original{Data: bytes.Clone(raw), Beside: o.Beside}
	}
	return &Original{Data: fields.object(), Beside: o.Beside}
}

func (o *Original) appendLine(dst []byte, e Event) []byte {
	if e.Type() == TypeHeader {
		return closeLine(membersOf(o.Data).appendTo(append(dst, `{"type":"session"`...)), "")
	}
	dst = appendOpenLine(dst, e, oneLine(o.Data))
	if m, ok := e.Data.(*Message); ok {
		dst = appendSourceSeqs(dst, m.SourceEventSeqs)
	}
	return closeLine(membersOf(o.Beside).appendTo(dst), e.Trace)
}
