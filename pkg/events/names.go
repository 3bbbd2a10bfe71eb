package events

import (
	"crypto/rand"
	"encoding/base32"
	"encoding/binary"
	"fmt"
	"strings"
	"time"
)

// MaxIDLength bounds a session's or a call's id, and an event's type.
const MaxIDLength = 128

// Kind is the last token of an event's subject.
type Kind string

// The kinds.
const (
	KindInput    Kind = "input"
	KindChunk    Kind = "chunk"
	KindRetry    Kind = "retry"
	KindOutcome  Kind = "outcome"
	KindRun      Kind = "run"
	KindApproval Kind = "approval"
	KindAny      Kind = "*"
)

// Kinds lists the kinds that events have.
func Kinds() []Kind {
	return []Kind{KindInput, KindChunk, KindRetry, KindOutcome, KindRun, KindApproval}
}

// Namespace is the first token of every subject. It also names every stream,
// bucket and consumer, so that several can share a NATS account.
type Namespace string

// DefaultNamespace is used when none is given.
const DefaultNamespace Namespace = "llmbus"

// Subject returns <namespace>.<session>.<kind>. The session may be "*".
func (n Namespace) Subject(session string, kind Kind) string {
	return string(n) + "." + session + "." + string(kind)
}

// SplitSubject is the inverse of Subject, for any namespace.
func SplitSubject(subject string) (session string, kind Kind) {
	_, rest, _ := strings.Cut(subject, ".")
	session, last, _ := strings.Cut(rest, ".")
	return session, Kind(last)
}

// Validate refuses a name that is no single subject token, or that another
// namespace's side subjects could take. Upper case is out because streams are
// folders, and some file systems ignore case.
func (n Namespace) Validate() error {
	if len(n) > 32 || !isToken(string(n), "") || strings.ToLower(string(n)) != string(n) {
		return fmt.Errorf("bad namespace %.40q: want 1 to 32 of a-z 0-9 _ -", n)
	}
	for _, suffix := range []string{"-api", "-claim", "-ctl", "-live", "-replay", "-stop"} {
		if strings.HasSuffix(string(n), suffix) {
			return fmt.Errorf("bad namespace %q: names that end in %s are reserved", n, suffix)
		}
	}
	return nil
}

// ValidateID checks a session or call id. what names it in the error.
func ValidateID(what, id string) error {
	if !isToken(id, "") {
		return fmt.Errorf("bad %s id %.140q: want 1 to %d of A-Z a-z 0-9 _ -", what, id, MaxIDLength)
	}
	return nil
}

func isToken(s, alsoAllowed string) bool {
	return s != "" && len(s) <= MaxIDLength && !strings.ContainsFunc(s, func(r rune) bool {
		plain := r >= 'a' && r <= 'z' || r >= '0' && r <= '9' || r >= 'A' && r <= 'Z' || r == '_' || r == '-'
		return !plain && !strings.ContainsRune(alsoAllowed, r)
	})
}

var sortable = base32.NewEncoding("0123456789abcdefghjkmnpqrstvwxyz").WithPadding(base32.NoPadding)

// NewID returns a unique id. Later ones sort after earlier ones, to a few microseconds.
func NewID() string {
	var b [15]byte
	now := time.Now()
	binary.BigEndian.PutUint64(b[:], uint64(now.UnixMilli())<<16)
	b[6] = byte(now.Nanosecond() % 1e6 * 256 / 1e6) // events have only milliseconds, and this orders calls within one
	rand.Read(b[7:])
	return sortable.EncodeToString(b[:])
}
