package bustest

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// What a failed test prints: the last events of the last sessions.
const (
	shownSessions = 20
	shownEvents   = 200
)

// review is the end of a test: it checks that the script was spent, and then saves the recording or prints the logs.
func (k *Kit) review(ctx context.Context, t testing.TB, s settings, src source) error {
	t.Helper()
	passed := func() bool { return !t.Failed() && !panicking() }
	if t.Skipped() && passed() {
		return nil
	}
	if passed() && !s.allowUnspent {
		if unspent, err := k.unspent(ctx, s, src); err != nil {
			return err
		} else if len(unspent) > 0 {
			t.Errorf("bustest: the script is not spent. No call came for:\n%s", strings.Join(unspent, "\n"))
		}
	}
	if passed() && !src.rerecords {
		return nil
	}
	sessions, err := k.sessions(ctx)
	if err != nil {
		return err
	}
	if passed() {
		if err := save(ctx, s.recording, sessions); err != nil {
			return fmt.Errorf("%s was not recorded: %w", s.recording, err)
		}
		t.Logf("bustest: recorded %s", s.recording)
		return nil
	}
	if hidden := len(sessions) - shownSessions; hidden > 0 {
		t.Logf("bustest: %d earlier sessions are not shown", hidden)
		sessions = sessions[hidden:]
	}
	for _, session := range sessions {
		t.Logf("bustest: the log of session %s:\n%s", session.ID(), describe(ctx, session))
	}
	if src.rerecords {
		t.Logf("bustest: the test failed, so %s stays as it was", s.recording)
	}
	return nil
}

// panicking reports whether a panic is under way. A test's cleanups run before that marks it as failed.
func panicking() bool {
	callers := make([]uintptr, 256)
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers)])
	for {
		frame, more := frames.Next()
		if found := frame.Function == "runtime.gopanic"; found || !more {
			return found
		}
	}
}

func (k *Kit) unspent(ctx context.Context, s settings, src source) ([]string, error) {
	if src.recorded != nil {
		return src.recorded.Unspent(ctx, k.j, defaultRoute)
	}
	if s.mock == nil {
		return nil, nil
	}
	var unspent []string
	played := 0
	if requests := src.mock.Requests(); len(requests) > 0 {
		played = requests[len(requests)-1].Number
	}
	for i, step := range s.mock.Script {
		if step.Behaviour == mock.ConnectionRefused.Behaviour {
			continue // the mock cannot count what it refused
		}
		played--
		if played < 0 {
			unspent = append(unspent, fmt.Sprintf("step %d, %s", i+1, step.Behaviour))
		}
	}
	return unspent, nil
}

// sessions returns all of the kit's sessions, oldest first.
func (k *Kit) sessions(ctx context.Context) ([]*bus.Session, error) {
	var sessions []*bus.Session
	j := k.j
	for r, err := range j.Scan(ctx, j.Names().Subject("*", events.KindInput), time.Time{}) {
		if err != nil {
			return nil, err
		}
		if r.Type() == events.TypeHeader {
			session, _ := k.Client.Session(r.Session(), nil) // the id was checked when it was stored
			sessions = append(sessions, session)
		}
	}
	return sessions, nil
}

func describe(ctx context.Context, session *bus.Session) string {
	var lines []string
	for e, err := range session.Events(ctx) {
		if err != nil {
			lines = append(lines, err.Error())
			break
		}
		line := strings.Replace(console.Event(e), " "+e.Session, "", 1)
		if failed, ok := e.Data.(*events.Failed); ok && failed.Failure.Code == llm.CodeReplayMismatch {
			line += "\n" + console.Text(failed.Failure.Message) + "\nIf the change is meant, record again with " + RecordVariable + "=1."
		}
		lines = append(lines, line)
	}
	if hidden := len(lines) - shownEvents; hidden > 0 {
		lines = append([]string{fmt.Sprintf("(%d earlier events)", hidden)}, lines[hidden:]...)
	}
	return strings.Join(lines, "\n")
}
