package recorder

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"unique"

	"github.com/goccy/go-json"
	"go.etcd.io/bbolt"
)

// The index file is a bbolt database. The key of an entry is its session's id, and
// the value is its JSON, a newline, its tags after their length, its usage log and a checksum.
// It is read only at the start.
const indexName = "index.db"

var (
	sessionsBucket = []byte("sessions")
	stateBucket    = []byte("state")
	checkpointKey  = []byte("checkpoint")

	errIndexDamaged = errors.New("the index is damaged")
)

// transact opens a database for one transaction.
func transact(path string, writable bool, do func(*bbolt.Tx) error) (err error) {
	// bbolt panics on a damaged page, and faults on one that was cut off.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errIndexDamaged, cause)
		}
	}()
	db, err := bbolt.Open(path, fileMode, &bbolt.Options{ReadOnly: !writable, Timeout: requestTime})
	if err != nil {
		return errors.Join(errIndexDamaged, err)
	}
	defer db.Close()
	if writable {
		return db.Update(do)
	}
	return db.View(do)
}

func loadIndex(dir string) (entries map[string]*entry, at checkpoint, err error) {
	entries = map[string]*entry{}
	err = transact(filepath.Join(dir, indexName), false, func(tx *bbolt.Tx) error {
		if tx.Bucket(stateBucket) == nil {
			return errIndexDamaged
		}
		if err := json.Unmarshal(tx.Bucket(stateBucket).Get(checkpointKey), &at); err != nil {
			return err
		}
		return tx.Bucket(sessionsBucket).ForEach(func(id, value []byte) error {
			body := value[:max(len(value)-crc32.Size, 0)]
			if !bytes.HasSuffix(value, checksum(body)) {
				return errIndexDamaged
			}
			fields, rest, _ := bytes.Cut(body, []byte("\n"))
			length, size := binary.Uvarint(rest)
			e := &entry{ID: string(id), Tags: tags(rest[size:][:length]), UsageLog: usageLog(rest[size:][length:])}
			entries[e.ID] = e
			err := json.Unmarshal(fields, e)
			// The decoder's strings would keep its whole input in memory.
			e.State, e.Failure = unique.Make(e.State).Value(), unique.Make(e.Failure).Value()
			return err
		})
	})
	return entries, at, err
}

// updateIndex stores the entries that changed.
func updateIndex(dir string, changed []*entry, at checkpoint) error {
	return transact(filepath.Join(dir, indexName), true, func(tx *bbolt.Tx) error {
		if tx.Bucket(stateBucket) == nil {
			return errIndexDamaged // it was removed
		}
		return putEntries(tx, changed, at)
	})
}

// rewriteIndex replaces the file. Deleting a key would leave its bytes in a free page.
func rewriteIndex(dir string, all []*entry, at checkpoint) error {
	path := filepath.Join(dir, indexName)
	_ = os.Remove(path + ".new") // a crash may have left one
	defer os.Remove(path + ".new")
	if err := transact(path+".new", true, func(tx *bbolt.Tx) error { return putEntries(tx, all, at) }); err != nil {
		return err
	}
	if err := os.Rename(path+".new", path); err != nil {
		return err
	}
	return removeFiles(dir, format1Name, format1Name+".new")
}

func putEntries(tx *bbolt.Tx, entries []*entry, at checkpoint) error {
	sessions, err := tx.CreateBucketIfNotExists(sessionsBucket)
	if err != nil {
		return err
	}
	sessions.FillPercent = 0.9 // generated ids ascend
	// bbolt splits pages only at the commit, so keys in any other order take quadratic time.
	slices.SortFunc(entries, func(a, b *entry) int { return strings.Compare(a.ID, b.ID) })
	for _, e := range entries {
		fields, _ := json.Marshal(e) // strings and numbers only
		value := binary.AppendUvarint(append(fields, '\n'), uint64(len(e.Tags)))
		value = append(append(value, e.Tags...), e.UsageLog...)
		if err := sessions.Put([]byte(e.ID), append(value, checksum(value)...)); err != nil {
			return err
		}
	}
	state, err := tx.CreateBucketIfNotExists(stateBucket)
	if err != nil {
		return err
	}
	value, _ := json.Marshal(at) // numbers only
	return state.Put(checkpointKey, value)
}

// checksum keeps a changed byte, which bbolt does not notice, from becoming a wrong sum of money.
func checksum(value []byte) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.Checksum(value, castagnoli))
}

func removeFiles(dir string, names ...string) error {
	for _, name := range names {
		if err := os.Remove(filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return syncDirectory(dir)
}
