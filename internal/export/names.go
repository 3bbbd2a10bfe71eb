package export

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/llmbus/llmbus/pkg/events"
)

const extension = ".jsonl"

var (
	unsafeInName = regexp.MustCompile(`[^\w-]|^-`)
	deviceName   = regexp.MustCompile(`(?i)^(con|prn|aux|nul|com\d|lpt\d)$`) // Windows opens no file for these
	nameSuffix   = regexp.MustCompile(`^(\.\d+)?\.jsonl$`)
)

// stem makes of a session's id a name that any file system and shell take for a plain one.
func stem(h *events.Header) string {
	name := strings.ToLower(unsafeInName.ReplaceAllString(cmp.Or(h.ID, "session"), "_"))
	return deviceName.ReplaceAllString(name[:min(len(name), events.MaxIDLength)], "_$1")
}

// Named reports whether a file has a name that Folder gives to the session in it.
func Named(path string, h *events.Header) bool {
	suffix, found := strings.CutPrefix(filepath.Base(path), stem(h))
	return found && nameSuffix.MatchString(suffix)
}

// Header returns a log's header, or nil if it does not begin with one.
func Header(log Log) (h *events.Header) {
	for e := range log {
		h, _ = e.Data.(*events.Header)
		break
	}
	return h
}

// identity is the same for every copy of a session. Test recordings have no times and share their ids, so they go by content.
func identity(log Log, h *events.Header) string {
	if h.CreatedAt != 0 {
		return fmt.Sprint(h.CreatedAt, " ", h.ID)
	}
	sum := sha256.New()
	err := new(events.Packer).WriteLog(sum, log)
	return fmt.Sprintf("%x %v", sum.Sum(nil), err)
}

// namer chooses the paths of one export.
type namer struct {
	dir     string
	taken   map[string]bool     // names, in lower case
	earlier map[string][]string // the paths of the folder's sessions, by identity
	// superseded are earlier files that no new one overwrites. They may hold what has now been redacted.
	superseded []string
}

func newNamer(dir string) (*namer, error) {
	n := &namer{dir: dir, taken: map[string]bool{}, earlier: map[string][]string{}}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		n.taken[strings.ToLower(entry.Name())] = true
		if !entry.Type().IsRegular() || filepath.Ext(entry.Name()) != extension {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		if h := Header(events.ReadPath(path)); h != nil {
			id := identity(events.ReadPath(path), h)
			n.earlier[id] = append(n.earlier[id], path)
		}
	}
	return n, err
}

// place returns the path for a source's draft: that of an earlier file of the session, or else a new one, after its id.
func (n *namer) place(source Log, file File) string {
	earlier := n.take(events.ReadPath(file.draft), file.Header)
	if h := Header(source); h != nil && h.ID == file.Header.ID {
		earlier = slices.Concat(n.take(source, h), earlier)
	} else if h != nil { // its id was redacted, and may be in the earlier file's name
		n.superseded = append(n.superseded, n.take(source, h)...)
	}
	if len(earlier) > 0 {
		n.superseded = append(n.superseded, earlier[1:]...)
		return earlier[0]
	}
	name := stem(file.Header) + extension
	for i := 1; n.taken[name]; i++ {
		name = stem(file.Header) + "." + strconv.Itoa(i) + extension
	}
	n.taken[name] = true
	return filepath.Join(n.dir, name)
}

// take returns a session's earlier files, once.
func (n *namer) take(log Log, h *events.Header) []string {
	id := identity(log, h)
	defer delete(n.earlier, id)
	return n.earlier[id]
}
