package events

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"time"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/llm"
)

// maxLineBytes holds the largest reply, even if every byte of it is escaped.
const maxLineBytes = 6*llm.MaxReplyBytes + 1<<20

// ReadFile yields the events of a session file, header first. It stops at the first error.
func ReadFile(r io.Reader) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		lines := bufio.NewScanner(r)
		lines.Buffer(nil, maxLineBytes)
		session := ""
		for number := 1; lines.Scan(); number++ {
			if len(bytes.TrimSpace(lines.Bytes())) == 0 {
				continue
			}
			e, err := ParseLine(lines.Bytes())
			if err != nil {
				yield(Event{}, fmt.Errorf("line %d: %w", number, err))
				return
			}
			if h, ok := e.Data.(*Header); ok {
				session = h.ID
			}
			e.Session = session
			if !yield(e, nil) {
				return
			}
		}
		if err := lines.Err(); err != nil {
			yield(Event{}, err)
		}
	}
}

// ReadPath is ReadFile on the file at path. Its errors name the file.
func ReadPath(path string) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		file, err := os.Open(path)
		if err != nil {
			yield(Event{}, err)
			return
		}
		defer file.Close()
		for e, err := range ReadFile(file) {
			if err != nil {
				err = fmt.Errorf("%s: %w", path, err)
			}
			if !yield(e, err) {
				return
			}
		}
	}
}

// ParseLine reads one line of a session file. The event has no Session.
func ParseLine(line []byte) (Event, error) {
	var row struct {
		Type            Type            `json:"type"`
		Seq             int64           `json:"seq"`
		Time            int64           `json:"time"`
		Data            json.RawMessage `json:"data"`
		SourceEventSeqs []int64         `json:"sourceEventSeqs"`
		Trace           string          `json:"traceparent"`
	}
	err := json.Unmarshal(line, &row)
	if err != nil {
		return Event{}, err
	}
	e := Event{Seq: row.Seq, Trace: row.Trace}
	switch row.Type {
	case "":
		return Event{}, errors.New("an event has no type")
	case TypeHeader:
		e.Seq = NoSeq
		e.Data, err = DecodeData(row.Type, line)
	case TypeChunk:
		var one struct {
			Run
			Chunk llm.Chunk `json:"chunk"`
		}
		err = json.Unmarshal(row.Data, &one)
		one.Chunks = []llm.Chunk{one.Chunk}
		e.Data = &one.Run
	default:
		e.Data, err = DecodeData(row.Type, row.Data)
	}
	switch d := e.Data.(type) {
	case *Header:
		row.Time = d.CreatedAt
	case *Message:
		d.SourceEventSeqs = row.SourceEventSeqs
	}
	if row.Time != 0 {
		e.Time = time.UnixMilli(row.Time)
	}
	return e, err
}
