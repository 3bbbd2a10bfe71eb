package events

import (
	"cmp"
	"fmt"

	"github.com/llmbus/llmbus/pkg/llm"
)

// harnessRows are the lines in which DeepSeek Harness stores several deltas of one block.
var harnessRows = map[Type]llm.ChunkType{
	"text-chunks":      llm.ChunkTextDelta,
	"reasoning-chunks": llm.ChunkReasoningDelta,
	"tool-call-chunks": llm.ChunkToolCallDelta,
}

type harnessRowData struct {
	Turn  int      `json:"turn"`
	Step  int      `json:"step"`
	Index int      `json:"index"`
	Gaps  []int64  `json:"dt"` // milliseconds from each delta to the next
	Texts []string `json:"texts,omitempty"`
	ID    *string  `json:"id,omitempty"`
	Name  string   `json:"name,omitempty"`
	Args  []string `json:"args,omitempty"`
}

func (r *row) isHarnessRow() bool { return harnessRows[r.Type] != "" }

// unpackHarnessRow calls use with each delta of a packed row and the rough size of its JSON.
// It checks the whole row first, so a damaged row yields no delta.
func (r *row) unpackHarnessRow(use func(c *chunkLine, size int)) error {
	c, fields := chunkLine{packed: true, chunk: llm.Chunk{Type: harnessRows[r.Type]}}, membersOf(r.data)
	pieces, piece := fields["texts"], &c.chunk.Text
	gaps, err := wholeNumbers("dt", fields["dt"])
	err = cmp.Or(err, fields.decode("turn", &c.turn), fields.decode("step", &c.step), fields.decode("index", &c.chunk.Index))
	if c.chunk.Type == llm.ChunkToolCallDelta {
		pieces, piece = fields["args"], &c.chunk.ArgumentsDelta
		err = cmp.Or(err, fields.decode("id", &c.chunk.ID), fields.decode("name", &c.chunk.Name))
	}
	err = cmp.Or(err, r.checkHarnessRow(pieces, gaps))
	if err != nil {
		return fmt.Errorf("%s: %w", r.Type, err)
	}
	c.seq, c.arrivalMs = r.Seq, r.Time
	for *piece = range stringsIn(pieces) {
		if r.Time != 0 {
			c.timeMs = c.arrivalMs
		}
		use(&c, 64+len(c.chunk.ID)+len(c.chunk.Name)+len(*piece))
		if len(gaps) > 0 {
			c.seq, c.arrivalMs, gaps = NoSeq, c.arrivalMs+gaps[0], gaps[1:]
		}
	}
	return nil
}

func (r *row) checkHarnessRow(pieces []byte, gaps []int64) error {
	count := 0
	for _, isString := range stringsIn(pieces) {
		count++
		if !isString {
			return fmt.Errorf("delta %d is not a string", count)
		}
	}
	if count != len(gaps)+1 {
		return fmt.Errorf("%d deltas and %d gaps between them", count, len(gaps))
	}
	return r.checkGaps(gaps)
}

// checkGaps refuses chunks whose seqs or times are out of range.
func (r *row) checkGaps(gaps []int64) error {
	at := cmp.Or(r.Time, maxTimeMs/2) // without a time, the gaps need only be of a sane size
	for _, gap := range gaps {
		at += gap
		if err := checkSeqAndTime(r.Seq+int64(len(gaps)), at); err != nil {
			return err
		}
	}
	return nil
}

// appendHarnessRow writes a run as the packed row that it was read from. In a log
// without times, no other line can hold the gaps between its chunks.
func appendHarnessRow(dst []byte, seq int64, run *Run) []byte {
	first := run.Chunks[0]
	d := harnessRowData{Turn: run.Turn, Step: run.Step, Index: first.Index, Name: first.Name, Gaps: make([]int64, len(run.Chunks)-1)}
	for i := 1; i < len(run.OffsetsMs); i++ {
		d.Gaps[i-1] = run.OffsetsMs[i] - run.OffsetsMs[i-1]
	}
	for _, c := range run.Chunks {
		if c.Type == llm.ChunkToolCallDelta {
			d.ID, d.Args = &first.ID, append(d.Args, c.ArgumentsDelta)
		} else {
			d.Texts = append(d.Texts, c.Text)
		}
	}
	for name, kind := range harnessRows {
		if kind == first.Type {
			dst = fmt.Appendf(dst, `{"type":%q,"seq0":%d,"data":%s}`+"\n", name, seq, plainJSON(d))
		}
	}
	return dst
}
