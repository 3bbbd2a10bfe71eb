package events

import (
	"bytes"
	"io"
	"iter"
	"reflect"
	"slices"
)

// packedMark is on a line, or a block-end in it, that leaves out what its reader can fill in.
const packedMark = `,"packed":true`

// Packer turns a session's events into the lines of a packed file. An attempt's
// chunks share one line, in which each block's text stands once, and the message
// that follows does not repeat it. The zero value is ready to use.
//
// The lines depend only on the log, not on how its chunks are grouped into runs.
// While a Packer holds nothing back, a new one can take its place, unless it is Unnumbered.
type Packer struct {
	// Unnumbered leaves out the seqs, so that an added event changes no other line.
	Unnumbered bool

	chunks     *packedChunks // that are held back
	references references
}

// Append appends the lines that are complete once e is known. It holds chunks
// back until an event of another kind follows. A fork's header is followed by its seed.
func (p *Packer) Append(dst []byte, e Event) ([]byte, error) {
	run, isRun := e.Data.(*Run)
	packable := isRun && run.Attempt != 0 && e.Original == nil // DeepSeek Harness could not read its own log packed
	before := p.chunks
	if !packable || !before.continuedBy(e, run) {
		var err error
		if dst, err = p.Flush(dst); err != nil {
			return dst, err
		}
	}
	if packable {
		if p.chunks == nil {
			p.chunks = newPackedChunks(e, run)
		}
		p.chunks.add(e, run)
		return dst, nil
	}
	if isRun || e.Original != nil {
		return AppendLines(dst, e)
	}
	numbered := e
	defer p.references.note(numbered)
	if p.Unnumbered {
		e.Seq = NoSeq
	}
	switch d := e.Data.(type) {
	case *Header:
		return p.appendHeader(dst, d)
	case *Message:
		if bare := before.without(numbered.Seq, d); bare != nil {
			return appendPackedLine(dst, e, bare, nil)
		}
	case *Request:
		if bare, same := p.references.without(d); p.Unnumbered && bare != nil {
			return appendPackedLine(dst, e, bare, same)
		}
	}
	return AppendLines(dst, e)
}

// Flush appends the chunks that are held back. It is for the end of a log.
func (p *Packer) Flush(dst []byte) ([]byte, error) {
	dst, err := p.AppendHeld(dst)
	p.chunks = nil
	return dst, err
}

// AppendHeld appends the line that Flush would, and goes on holding its chunks.
func (p *Packer) AppendHeld(dst []byte) ([]byte, error) {
	if p.chunks == nil {
		return dst, nil
	}
	return p.chunks.appendLine(dst, !p.Unnumbered)
}

// Held returns about how many bytes are held back: 0 if the lines so far have every event.
func (p *Packer) Held() int {
	if p.chunks == nil {
		return 0
	}
	return p.chunks.size
}

// WriteLog writes a whole log.
func (p *Packer) WriteLog(w io.Writer, log iter.Seq2[Event, error]) error {
	return writeLog(w, log, p.Append, p.Flush)
}

func (p *Packer) appendHeader(dst []byte, h *Header) ([]byte, error) {
	dst, _ = appendHeaderLines(dst, h.withoutSeed())
	for e, err := range h.Inherited() {
		if err == nil {
			dst, err = p.Append(dst, e)
		}
		if err != nil {
			return dst, err
		}
	}
	return p.Flush(dst)
}

func appendPackedLine(dst []byte, e Event, bare Data, same []string) ([]byte, error) {
	data, err := encodeData(bare)
	if err != nil {
		return dst, err
	}
	if e.Type() == TypeMessage {
		data = bytes.Replace(data, []byte(`,"content":null`), nil, 1)
	}
	dst = append(appendOpenLine(dst, e, data), packedMark...)
	if same != nil {
		dst = append(append(dst, `,"same":`...), plainJSON(same)...)
	}
	return closeLine(dst, e.Trace), nil
}

// without returns the message at a seq less what these chunks say of it, or nil if it does not agree with them.
func (c *packedChunks) without(seq int64, m *Message) *Message {
	if c == nil || c.next != seq {
		return nil
	}
	bare := *m
	bare.Message.Content, bare.Message.Source.ReplayState, bare.Response, bare.SourceEventSeqs = nil, nil, nil, nil
	filled := bare
	c.fill(&filled)
	if !slices.Equal(filled.SourceEventSeqs, m.SourceEventSeqs) {
		return nil
	}
	filled.SourceEventSeqs = m.SourceEventSeqs // which DeepEqual then need not walk
	if !reflect.DeepEqual(&filled, m) {
		return nil
	}
	return &bare
}

// The values of a packed request's "same".
const (
	sameSystem = "system"
	sameTools  = "tools"
)

// references are the seqs that the next request would name.
type references struct {
	inputs        []int64
	system, tools *int64
}

func (r *references) note(e Event) {
	switch d := e.Data.(type) {
	case *UserMessage, *ToolResult, *HistoryReplace, *HistoryAmend:
		r.inputs = append(r.inputs, e.Seq)
	case *Request:
		r.inputs = nil
		if d.SystemSeq == nil && d.hasSystem() {
			r.system = new(e.Seq)
		}
		if d.ToolsSeq == nil && len(d.Tools) > 0 {
			r.tools = new(e.Seq)
		}
	}
}

// without returns a request less its seqs, and what it takes from an earlier one. It returns nil if fill would give other seqs.
func (r *references) without(request *Request) (bare *Request, same []string) {
	if request.SystemSeq != nil {
		same = append(same, sameSystem)
	}
	if request.ToolsSeq != nil {
		same = append(same, sameTools)
	}
	bare = new(*request)
	bare.InputSeqs, bare.SystemSeq, bare.ToolsSeq = nil, nil, nil
	filled := *bare
	if r.fill(&filled, same) != nil || !reflect.DeepEqual(&filled, request) {
		return nil, nil
	}
	return bare, same
}
