package events

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"unicode/utf8"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/llm"
)

// The limits of a CloudEvent apply to a line too: seq is a 32-bit integer, and the time fits RFC 3339.
const (
	maxSeq    = math.MaxInt32
	maxTimeMs = 253402300799999
)

// row is a line of a file, with its data still JSON. It points into the line's buffer.
type row struct {
	Type      Type
	Seq, Time int64
	Trace     string
	Packed    bool

	line, data []byte
	beside     members // the line's other fields
}

// ParseLine reads one line that AppendLines or a Packer wrote. The event has no Session, and NoSeq if the line
// gives none. A packed message or request lacks what ReadFile takes from the lines before it. Other files need ReadFile.
func ParseLine(line []byte) (Event, error) {
	r, err := parseRow(bytes.TrimSpace(line))
	switch {
	case err != nil:
		return Event{}, err
	case r.Type == TypeHeader:
		return r.header()
	case r.isHarnessRow():
		return Event{}, errors.New("a packed row can be read only as part of its file")
	case r.Packed && r.Type == TypeChunk:
		return r.packedRun()
	default:
		return r.event(false)
	}
}

func (r *row) packedRun() (Event, error) {
	p, err := r.packedChunks()
	if err != nil {
		return Event{}, err
	}
	run := &Run{Turn: p.Turn, Step: p.Step, Attempt: p.Attempt}
	p.each(r, func(c *chunkLine, _ int) {
		run.Chunks, run.OffsetsMs = append(run.Chunks, c.chunk), append(run.OffsetsMs, c.timeMs-r.Time)
	})
	return Event{Seq: r.Seq, Time: fromUnixMs(r.Time), Packed: true, Data: run}, nil
}

func parseRow(line []byte) (*row, error) {
	if !bytes.HasPrefix(line, []byte("{")) || bytes.IndexByte(line, 0) >= 0 {
		return nil, errNotObject
	}
	if !utf8.Valid(line) {
		return nil, errors.New("not UTF-8: the file was saved in another encoding, or is damaged")
	}
	fields, err := splitObject(line)
	if err != nil {
		return nil, fmt.Errorf("not one whole event in JSON: %w", err)
	}
	r := &row{Seq: NoSeq, line: line, data: fields.take("data"), beside: fields}
	seq, at := "seq", "time"
	switch err := fields.decode("type", &r.Type); {
	case err != nil || r.Type == "":
		return nil, errors.New("an event has no type")
	case r.Type == TypeHeader:
		return r, nil
	case r.isHarnessRow():
		seq, at = "seq0", "time0"
	}
	err = cmp.Or(fields.decode(seq, &r.Seq), fields.decode(at, &r.Time), fields.decode("traceparent", &r.Trace))
	r.Packed = string(fields["packed"]) == "true"
	return r, cmp.Or(err, checkSeqAndTime(r.Seq, r.Time))
}

func checkSeqAndTime(seq, timeMs int64) error {
	if seq < NoSeq || seq > maxSeq || timeMs < 0 || timeMs > maxTimeMs {
		return fmt.Errorf("seq %d or time %d is out of range", seq, timeMs)
	}
	return nil
}

func (r *row) header() (Event, error) {
	data, err := DecodeData(TypeHeader, r.line)
	if err != nil {
		return Event{}, err
	}
	h := data.(*Header)
	e := Event{Seq: NoSeq, Time: fromUnixMs(h.CreatedAt), Data: h}
	switch {
	case h.Seed != nil:
		err = errors.New("a header in a file has no seed: the inherited events follow it as lines")
	case h.IsHarness():
		e.Original = r.originalHeader()
	default:
		err = ValidateID("session", h.ID)
	}
	return e, cmp.Or(err, checkSeqAndTime(NoSeq, h.CreatedAt))
}

// event decodes any line but a header or a packed row.
func (r *row) event(harness bool) (e Event, err error) {
	e = Event{Seq: r.Seq, Time: fromUnixMs(r.Time), Trace: r.Trace}
	switch {
	case r.data == nil, string(r.data) == "null" && !r.Type.MayBeCustom():
		err = fmt.Errorf("%.140q has no data", r.Type)
	case r.Type == TypePruned:
		err = errors.New("a tombstone does not belong in a file")
	case r.Type == TypeChunk:
		e.Data, err = decodeChunkLine(r.data)
	case harness:
		e.Data, err = decodeHarness(r.Type, r.data)
	default:
		e.Data, err = DecodeData(r.Type, r.data)
	}
	if m, ok := e.Data.(*Message); ok && err == nil {
		m.SourceEventSeqs, err = wholeNumbers(sourceSeqs, r.beside.take(sourceSeqs))
	}
	if err != nil {
		return Event{}, err
	}
	if harness {
		e.Original = r.original(e.Data)
	}
	return e, nil
}

// chunkData is the data of a chunk's line.
type chunkData struct {
	Turn    int       `json:"turn"`
	Step    int       `json:"step"`
	Attempt int       `json:"attempt,omitempty"`
	Chunk   llm.Chunk `json:"chunk"`
}

func decodeChunkLine(raw []byte) (Data, error) {
	var d chunkData
	if err := json.Unmarshal(raw, &d); err != nil {
		return nil, fmt.Errorf("%s: %w", TypeChunk, err)
	}
	run := &Run{Turn: d.Turn, Step: d.Step, Attempt: d.Attempt, Chunks: []llm.Chunk{d.Chunk}}
	return run, checkShape(run)
}
