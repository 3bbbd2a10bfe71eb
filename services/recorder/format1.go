package recorder

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"hash/crc32"
	"os"
	"path/filepath"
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
