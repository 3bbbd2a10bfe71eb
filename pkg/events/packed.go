package events

import (
	"cmp"
	"fmt"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/llm"
)

// packedRows are the lines in which DeepSeek Harness stores several deltas of one block.
var packedRows = map[Type]llm.ChunkType{
	"text-chunks":      llm.ChunkTextDelta,
	"reasoning-chunks": llm.ChunkReasoningDelta,
	"tool-call-chunks": llm.ChunkToolCallDelta,
}

type packedData struct {
	Turn  int      `json:"turn"`
	Step  int      `json:"step"`
	Index int      `json:"index"`
	Gaps  []int64  `json:"dt"` // milliseconds from each delta to the next
	Texts []string `json:"texts,omitempty"`
	ID    *string  `json:"id,omitempty"`
	Name  string   `json:"name,omitempty"`
	Args  []string `json:"args,omitempty"`
}

func (r *row) isPacked() bool { return packedRows[r.Type] != "" }

// unpack gives use each delta of a packed row with about the size of its JSON, or none if the row is damaged.
func (r *row) unpack(use func(c *chunkLine, size int)) error {
	var d packedData
	if err := json.Unmarshal(r.Data, &d); err != nil {
		return fmt.Errorf("%s: %w", r.Type, err)
	}
	kind, pieces, id := packedRows[r.Type], d.Texts, *cmp.Or(d.ID, new(""))
	if kind == llm.ChunkToolCallDelta {
		pieces = d.Args
	}
	if len(pieces) != len(d.Gaps)+1 {
		return fmt.Errorf("%s has %d deltas and %d gaps between them", r.Type, len(pieces), len(d.Gaps))
	}
	at := cmp.Or(r.Time, maxTimeMs/2)
	for _, gap := range d.Gaps {
		at += gap
		if err := checkSeqAndTime(r.Seq+int64(len(d.Gaps)), at); err != nil {
			return err
		}
	}
	at = r.Time
	for i, piece := range pieces {
		c := chunkLine{seq: NoSeq, turn: d.Turn, step: d.Step, packed: true, chunk: llm.Chunk{Type: kind, Index: d.Index, Text: piece}}
		if kind == llm.ChunkToolCallDelta {
			c.chunk = llm.Chunk{Type: kind, Index: d.Index, ID: id, Name: d.Name, ArgumentsDelta: piece}
		}
		if i == 0 {
			c.seq = r.Seq
		} else {
			at += d.Gaps[i-1]
		}
		if c.paceMs = at; r.Time != 0 {
			c.timeMs = at
		}
		use(&c, 64+len(id)+len(d.Name)+len(piece))
	}
	return nil
}

// appendPackedRow packs a run again. Where a log has no times, only such a row can hold the gaps.
func appendPackedRow(dst []byte, seq int64, run *Run) []byte {
	first := run.Chunks[0]
	d := packedData{Turn: run.Turn, Step: run.Step, Index: first.Index, Name: first.Name, Gaps: make([]int64, len(run.Chunks)-1)}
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
	for name, kind := range packedRows {
		if kind == first.Type {
			dst = fmt.Appendf(dst, `{"type":%q,"seq0":%d,"data":%s}`+"\n", name, seq, plainJSON(d))
		}
	}
	return dst
}
