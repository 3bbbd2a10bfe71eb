package recorder

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"hash/crc32"
	"os"
	"path/filepath"

	"github.com/llmbus/llmbus/pkg/events"
)

const format1Name = "index"

// loadFormat1 reads the index of a format 1 data directory, which alone knows the
// pruned sessions whose files were moved away. It is a series of gob frames, each
// after its length and CRC-32C. A frame's entries count once a checkpoint has followed.
func loadFormat1(dir string) (entries map[string]*entry, at checkpoint, err error) {
	data, err := os.ReadFile(filepath.Join(dir, format1Name))
	if err != nil {
		return nil, at, err
	}
	data, known := bytes.CutPrefix(data, []byte("llmbus index 1\n"))
	entries, err = map[string]*entry{}, errIndexDamaged
	var pending []*entry
	for known && len(data) >= 8 {
		size, sum := int64(binary.LittleEndian.Uint32(data)), binary.LittleEndian.Uint32(data[4:])
		body := data[8:min(8+size, int64(len(data)))]
		var frame struct {
			Entries    []*entry
			Checkpoint *checkpoint
		}
		var renamed struct{ Entries []struct{ Missed uint64 } }
		decode := func(into any) error { return gob.NewDecoder(bytes.NewReader(body)).Decode(into) }
		if crc32.Checksum(body, castagnoli) != sum || decode(&frame) != nil || decode(&renamed) != nil {
			break // what follows the last checkpoint is recorded again
		}
		for i, e := range frame.Entries {
			e.Behind = renamed.Entries[i].Missed
		}
		data, pending = data[8+size:], append(pending, frame.Entries...)
		if frame.Checkpoint != nil {
			for _, e := range pending {
				entries[e.ID] = e
			}
			at, pending, err = *frame.Checkpoint, nil, nil
		}
	}
	return entries, at, err
}

// recount gives an entry of format 1 its usage log, from as much of its file as it stands for.
// If that is gone, all its calls count at its last event, with no route.
func (f files) recount(e *entry) {
	counted := entry{Tags: e.Tags}
	if file, err := os.Open(f.path(e.ID)); err == nil {
		defer file.Close()
		var inherited int64
		for event, err := range events.ReadFile(file) {
			if err != nil || event.Seq >= e.Next {
				break
			}
			if header, ok := event.Data.(*events.Header); ok {
				inherited = header.SeedLength
			} else if event.Seq >= inherited {
				counted.apply(event)
			}
		}
	}
	if counted.Calls != e.Calls {
		counted = entry{Tags: e.Tags}
		for i := range e.Calls {
			var end events.AttemptEnd
			if i == 0 {
				end.Usage = &e.Usage
			}
			counted.count(e.UpdatedAt, &end, nil, endsAttempt|endsCall)
		}
	}
	e.Tags, e.UsageLog = counted.Tags, counted.UsageLog
}
