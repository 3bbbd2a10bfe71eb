package events_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llmbus/llmbus/pkg/events"
)

func checkValid(t *testing.T, validate func(string) error, good, bad []string) {
	t.Helper()
	for _, name := range good {
		if err := validate(name); err != nil {
			t.Error(err)
		}
	}
	for _, name := range bad {
		if validate(name) == nil {
			t.Errorf("%q is accepted", name)
		}
	}
}

func TestNamesAreSingleSubjectTokens(t *testing.T) {
	long := func(n int) string { return strings.Repeat("x", n) }
	checkValid(t, func(id string) error { return events.ValidateID("session", id) },
		[]string{"a", "A-z_09", long(128)}, []string{"", "a.b", "*", ">", "a b", "a\n", "../a", "é", long(129)})
	checkValid(t, func(n string) error { return events.Namespace(n).Validate() },
		[]string{"llmbus", "stage_2-eu", long(32)}, []string{"", "Prod", "a.b", "llmbus-live", "llmbus-replay", long(33)})
	checkValid(t, func(name string) error { _, err := events.NewCustom(events.Type(name), 1); return err },
		[]string{"app/note", "com.example:v1"}, []string{"", "a b", "a\r\nb", "session", "llm/failed", "text-chunks"})
}

func TestSubjects(t *testing.T) {
	for eventType, want := range map[events.Type]events.Kind{
		events.TypeHeader: "input", "app/note": "input", events.TypeAttempt: "chunk", events.TypeRequestError: "retry", events.TypeFailed: "outcome",
	} {
		subject := events.DefaultNamespace.Subject("s1", eventType.Kind())
		session, kind := events.SplitSubject(subject)
		equal(t, string(eventType), []string{subject, session, string(kind)}, []string{"llmbus.s1." + string(want), "s1", string(want)})
	}
}

func TestNewIDsAreValidUniqueAndSortByTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		previous := ""
		for range 100 {
			id := events.NewID()
			if events.ValidateID("call", id) != nil || id <= previous || id == events.NewID() {
				t.Fatalf("%s follows %s", id, previous)
			}
			previous = id
			time.Sleep(time.Millisecond)
		}
	})
}

func TestLabels(t *testing.T) {
	labels := events.Labels{"team": "a", "query": "x=y", "empty": ""}
	equal(t, "has", []bool{labels.Has(nil), labels.Has(events.Labels{"empty": ""}), labels.Has(events.Labels{"team": "b"}), labels.Has(events.Labels{"none": ""})}, []bool{true, true, false, false})
	equal(t, "overlaid", labels.With(events.Labels{"team": "b"})["team"]+labels["team"], "ba")
	equal(t, "laid over nothing", events.Labels(nil).With(labels), labels)

	var many []string
	for i := range 33 {
		many = append(many, fmt.Sprint(i, "=v"))
	}
	validate := func(pairs string) error {
		l := events.Labels{}
		for pair := range strings.SplitSeq(pairs, ",") {
			key, value, _ := strings.Cut(pair, "=")
			l[key] = value
		}
		return l.Validate()
	}
	checkValid(t, validate,
		[]string{"k=" + strings.Repeat("v", 255), strings.Join(many[1:], ",")},
		[]string{"=a", "k=\xff", "k=" + strings.Repeat("v", 256), strings.Join(many, ",")})
}
