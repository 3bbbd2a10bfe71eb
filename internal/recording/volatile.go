package recording

import (
	"fmt"
	"hash/maphash"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/llmbus/llmbus/pkg/llm"
)

// Volatile is text in a recorded request that the next run will probably not send again.
type Volatile struct {
	Text    string
	Kind    string // such as "today's date"
	Place   string // in the request
	Pattern string // that ignores such text
}

// String leaves out the fix, which each interface words itself.
func (v Volatile) String() string {
	return fmt.Sprintf("%.80q (%s) looks like %s, and will not match once it changes", v.Text, v.Place, v.Kind)
}

// volatileKind is one form of volatile text.
type volatileKind struct {
	name    string
	pattern *regexp.Regexp
	// current, if set, tells a reading of the clock between two times from a date that is data.
	current func(text string, from, to time.Time) bool
}

const (
	weekday = `(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?`
	month   = `(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*`
	today   = "today's date"
	now     = "the current time"
)

// volatileKinds are in the order to look for them in: each is taken out of a text before the next.
func volatileKinds() []volatileKind {
	temp := regexp.QuoteMeta(strings.TrimRight(os.TempDir(), `/\`) + string(os.PathSeparator))
	boundary := `\B` // not in the middle of another path
	if !strings.HasPrefix(temp, "/") {
		boundary = ""
	}
	return []volatileKind{
		{"a temporary path", regexp.MustCompile(boundary + temp + `[^\s"]+`), nil},
		{"a random id", regexp.MustCompile(`(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`), nil},
		{now, regexp.MustCompile(`\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*(Z|[+-]\d\d:?\d\d)?`), shows("2006-01-02T15:04", "2006-01-02 15:04")},
		{today, regexp.MustCompile(`\d{4}-\d\d-\d\d`), shows(time.DateOnly)},
		{now, regexp.MustCompile(weekday + month + ` +\d\d? [\d:]{8}( \S+)? \d{4}`), shows("Jan _2 15:04")},
		{today, regexp.MustCompile(weekday + month + ` +\d\d?,? \d{4}`), shows("January 2, 2006", "Jan 2, 2006", "January 02, 2006", "Jan 02 2006", "Jan 2 2006")},
		{today, regexp.MustCompile(weekday + `\d\d? ` + month + ` \d{4}`), shows("2 January 2006", "02 January 2006", "2 Jan 2006", "02 Jan 2006")},
		{today, regexp.MustCompile(`\d{1,4}[/.]\d\d?[/.]\d{1,4}`), shows("1/2/2006", "01/02/2006", "02/01/2006", "2/1/2006", "2006/01/02", "02.01.2006", "2.1.2006")},
		{now, regexp.MustCompile(`\b\d\d?:\d\d(:\d\d(\.\d+)?)?(\pZ?[AP]M)?`), shows("15:04", "3:04", "03:04")},
		{now, regexp.MustCompile(`\b\d{10}(\d{3}){0,3}\b`), isUnixTime},
	}
}

var leadingWeekday = regexp.MustCompile(`^` + weekday)

// shows reports whether a text begins with a minute of the period, in local time or UTC.
func shows(layouts ...string) func(string, time.Time, time.Time) bool {
	return func(text string, from, to time.Time) bool {
		text = leadingWeekday.ReplaceAllString(text, "")
		for at := from.Truncate(time.Minute); !at.After(to); at = at.Add(time.Minute) {
			for _, layout := range layouts {
				if strings.HasPrefix(text, at.Format(layout)) || strings.HasPrefix(text, at.UTC().Format(layout)) {
					return true
				}
			}
		}
		return false
	}
}

func isUnixTime(text string, from, to time.Time) bool {
	seconds, _ := strconv.ParseInt(text[:10], 10, 64) // the pattern has ten digits
	return from.Unix() <= seconds && seconds <= to.Unix()
}

// volatileTexts finds the first text of each kind in the requests of a run.
type volatileTexts struct {
	since time.Time
	kinds []volatileKind
	found []Volatile

	seed     maphash.Seed
	searched map[uint64]bool // a conversation repeats its texts with every call
	replayed map[string]bool // what the model said, since a program may pass that on
}

// startupTime allows for a program that read the clock before its recording was opened.
const startupTime = time.Minute

func newVolatileTexts(since time.Time) volatileTexts {
	return volatileTexts{since: since.Add(-startupTime), seed: maphash.MakeSeed(), searched: map[uint64]bool{}, replayed: map[string]bool{}}
}

// search looks through one text of a request. It is replayed if it will come from the recording.
func (v *volatileTexts) search(place, text string, replayed bool, at time.Time) {
	hash := maphash.String(v.seed, text)
	if v.searched[hash] {
		return
	}
	v.searched[hash] = true
	if v.kinds == nil {
		v.kinds = volatileKinds()
	}
	text = withoutProse(text)
	for _, kind := range v.kinds {
		text = kind.pattern.ReplaceAllStringFunc(text, func(match string) string {
			known := slices.ContainsFunc(v.found, func(f Volatile) bool { return f.Pattern == kind.pattern.String() })
			switch {
			case kind.current != nil && !kind.current(match, v.since, at):
				return match
			case replayed:
				v.replayed[match] = true
			case !known && !v.replayed[match]:
				v.found = append(v.found, Volatile{Text: match, Kind: kind.name, Place: place, Pattern: kind.pattern.String()})
			}
			return ""
		})
	}
}

// withoutProse keeps the words that are near a digit or a slash, which every volatile text has.
// The patterns read only about a megabyte a second.
func withoutProse(text string) string {
	const near = 4 // words; a date may begin with a weekday and a month
	var kept []string
	plain := 0 // words in a row with neither
	for word := range strings.SplitAfterSeq(text, " ") {
		plain++
		if strings.ContainsAny(word, `0123456789/\`) {
			plain = 0
		}
		if plain > 2*near {
			kept = slices.Delete(kept, len(kept)-near, len(kept)-near+1)
		}
		kept = append(kept, word)
	}
	return strings.Join(kept, "")
}

// noteVolatile searches a request that is about to be recorded.
func (r *Recording) noteVolatile(req llm.Request) {
	if r.Matching.ByOrder {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for place, text := range r.Matching.Compared(req) {
		_, part, _ := strings.Cut(place, ", ")
		replayed := strings.HasPrefix(part, string(llm.RoleAssistant)) || r.Tools && strings.HasPrefix(part, "result ")
		r.volatile.search(place, text, replayed, time.Now())
	}
}
