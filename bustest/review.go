package bustest

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/internal/recording"
	"github.com/llmbus/llmbus/internal/sessionlog"
	"github.com/llmbus/llmbus/mock"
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
	if src.recording != nil {
		for _, miss := range src.recording.SideMisses() {
			t.Errorf("bustest: %s\nIf the change is meant, record again with %s=1.", console.Text(miss), RecordVariable)
		}
	}
	if passed() && !s.allowUnspent {
		if unspent, err := k.unspent(ctx, s, src); err != nil {
			return err
		} else if len(unspent) > 0 {
			t.Errorf("bustest: the script is not spent. No call came for:\n%s", strings.Join(unspent, "\n"))
		}
	}
	switch {
	case passed() && src.records():
		return k.save(ctx, t, src.recording)
	case passed():
		return nil
	}
	sessions, err := recording.Sessions(ctx, k.j)
	if err != nil {
		return err
	}
	if hidden := len(sessions) - shownSessions; hidden > 0 {
		t.Logf("bustest: %d earlier sessions are not shown", hidden)
		sessions = sessions[hidden:]
	}
	for _, session := range sessions {
		t.Logf("bustest: the log of session %s:\n%s", session, k.describe(ctx, session))
	}
	if src.records() {
		t.Logf("bustest: the test failed, so %s stays as it was", s.recording)
		k.setAside(ctx, t, src.recording)
	}
	return nil
}

func (k *Kit) save(ctx context.Context, t testing.TB, r *recording.Recording) error {
	t.Helper()
	saved, err := r.Save(ctx, k.j)
	if err != nil {
		k.setAside(ctx, t, r)
		return fmt.Errorf("%s was not recorded: %w", r.Path, err)
	}
	lines := append([]string{fmt.Sprintf("recorded %s: %s", r.Path, saved)}, saved.Redaction...)
	for _, v := range saved.Volatile {
		lines = append(lines, fmt.Sprintf("warning: %s. Make it constant, or add bustest.Ignore(%#q).", v, v.Pattern))
	}
	report := "bustest: " + console.Text(strings.Join(lines, "\n"))
	t.Logf("%s", report)
	if len(lines) > 1 && testing.Testing() && !testing.Verbose() { // which hides the log of a test that passes
		fmt.Fprintln(os.Stderr, report)
	}
	return nil
}

func (k *Kit) setAside(ctx context.Context, t testing.TB, r *recording.Recording) {
	t.Helper()
	if note := r.SetAside(ctx, k.j); note != "" {
		t.Logf("bustest: %s", console.Text(note))
	}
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
	switch r := src.recording; {
	case r != nil && r.Mode == recording.Replay:
		return r.Unspent(ctx, k.j)
	case r != nil && r.Mode == recording.Missing, s.mock == nil:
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

func (k *Kit) describe(ctx context.Context, session string) string {
	var lines []string
	for e, err := range sessionlog.Read(ctx, k.j, session) {
		if err != nil {
			lines = append(lines, err.Error())
			break
		}
		line := strings.Replace(console.Event(e), " "+e.Session, "", 1)
		if failed, ok := e.Data.(*events.Failed); ok && failed.Failure.Code == llm.CodeReplayMismatch {
			line += "\n" + console.Text(failed.Failure.Message) + "\nIf the change is meant, record it with " + RecordVariable + "=missing."
		}
		lines = append(lines, line)
	}
	if hidden := len(lines) - shownEvents; hidden > 0 {
		lines = append([]string{fmt.Sprintf("(%d earlier events)", hidden)}, lines[hidden:]...)
	}
	return strings.Join(lines, "\n")
}
