package events

import (
	"io"
	"iter"
	"slices"
	"strconv"
	"time"

	"github.com/goccy/go-json/jsontext"
)

// lineBytes is the rough size of a chunk's line without the chunk.
const lineBytes = 104

// writeBytes is how many bytes of lines are gathered for one write.
const writeBytes = 64 << 10

// WriteLog writes a whole log with one line for each chunk. [Packer.WriteLog] packs it.
func WriteLog(w io.Writer, log iter.Seq2[Event, error]) error {
	return writeLog(w, log, AppendLines, func(dst []byte) ([]byte, error) { return dst, nil })
}

func writeLog(w io.Writer, log iter.Seq2[Event, error], add func([]byte, Event) ([]byte, error), flush func([]byte) ([]byte, error)) error {
	var lines []byte
	for e, err := range log {
		if err == nil {
			lines, err = add(lines, e)
		}
		if err == nil && len(lines) >= writeBytes {
			_, err = w.Write(lines)
			lines = lines[:0]
		}
		if err != nil {
			return err
		}
	}
	lines, err := flush(lines)
	if err == nil {
		_, err = w.Write(lines)
	}
	return err
}

// AppendLines appends an event to dst as lines of a session file: one line, or
// one for each chunk of a run. A fork's header is followed by its seed, and a
// tombstone has no line.
func AppendLines(dst []byte, e Event) ([]byte, error) {
	if e.Original != nil {
		return e.Original.appendLine(dst, e), nil
	}
	var sources []int64
	switch d := e.Data.(type) {
	case *Header:
		return appendHeaderLines(dst, d)
	case *Pruned:
		return dst, nil
	case *Run:
		if e.Packed && e.Time.IsZero() && d.Attempt == 0 {
			return appendHarnessRow(dst, e.Seq, d), nil
		}
		return appendChunkLines(dst, e, d)
	case *Message:
		// A file has these beside the data, where DeepSeek Harness looks for them.
		bare := *d
		sources, bare.SourceEventSeqs = d.SourceEventSeqs, nil
		e.Data = &bare
	}
	data, err := encodeData(e.Data)
	if err != nil {
		return dst, err
	}
	dst = appendSourceSeqs(appendOpenLine(dst, e, data), sources)
	if t := e.Type(); t == TypeUserMessage || t == TypeToolResult || t == TypeMessage {
		dst = append(dst, `,"surfaceOp":"append"`...)
	}
	return closeLine(dst, e.Trace), nil
}

func appendOpenLine(dst []byte, e Event, data []byte) []byte {
	dst, _ = jsontext.AppendQuote(append(dst, `{"type":`...), e.Type())
	return append(appendTime(appendSeq(dst, e.Seq), e.Time), data...)
}

func closeLine(dst []byte, trace string) []byte {
	if trace != "" {
		dst, _ = jsontext.AppendQuote(append(dst, `,"traceparent":`...), trace)
	}
	return append(dst, "}\n"...)
}

func appendSourceSeqs(dst []byte, seqs []int64) []byte {
	if seqs == nil {
		return dst
	}
	return append(appendNumbers(append(dst, `,"sourceEventSeqs":[`...), seqs), ']')
}

func appendHeaderLines(dst []byte, h *Header) ([]byte, error) {
	fields := plainJSON(h.withoutSeed())
	dst = append(append(append(dst, `{"type":"session",`...), fields[1:]...), '\n')
	return appendSeedLines(dst, h.Seed)
}

func appendChunkLines(dst []byte, e Event, run *Run) ([]byte, error) {
	middle, middleAt := make([]byte, 0, 128), time.Time{} // between a line's seq and its chunk
	dst = slices.Grow(dst, run.roughSize()+lineBytes*len(run.Chunks))
	for i := range run.Chunks {
		if at := run.ChunkTime(e.Time, i); i == 0 || !at.Equal(middleAt) {
			middle, middleAt = append(run.appendOpening(appendTime(middle[:0], at)), `,"chunk":`...), at
		}
		dst = append(appendSeq(append(dst, `{"type":"assistant/chunk"`...), e.Seq+int64(i)), middle...)
		var err error
		if dst, err = appendChunk(dst, &run.Chunks[i]); err != nil {
			return dst, err
		}
		dst = append(dst, "}}\n"...)
	}
	return dst, nil
}

func appendSeq(dst []byte, seq int64) []byte {
	if seq == NoSeq {
		return dst
	}
	return strconv.AppendInt(append(dst, `,"seq":`...), seq, 10)
}

// appendTime appends the time, if there is one, and the "data" key.
func appendTime(dst []byte, at time.Time) []byte {
	if !at.IsZero() {
		dst = strconv.AppendInt(append(dst, `,"time":`...), at.UnixMilli(), 10)
	}
	return append(dst, `,"data":`...)
}
