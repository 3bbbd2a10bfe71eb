package stack

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// storedCall is what the stream holds of a call.
type storedCall struct {
	session  string
	requests int
	attempts []time.Time
	outcomes []events.Data
}

// findings is what an audit counts.
type findings struct {
	lost, duplicated, answered, attempts, providerRequests, sessions int
	// recovery is the longest that a call went without a new event, beyond a wait that it had announced.
	recovery time.Duration
	slowest  string
}

// audit checks the guarantees once every call has had time to end, and stops the mock.
func (s *stack) audit(accepted []sentCall) (f findings) {
	stored := s.readStream(&f)
	var sessions []string
	for _, sent := range accepted {
		sessions = append(sessions, sent.session)
		call := stored[sent.id]
		switch {
		case call == nil || len(call.outcomes) == 0:
			f.lost++
			s.t.Errorf("call %s of session %s has no outcome", sent.id, sent.session)
		case len(call.outcomes) > 1 || call.requests > 1:
			f.duplicated++
			s.t.Errorf("call %s has %d requests and %d outcomes", sent.id, call.requests, len(call.outcomes))
		default:
			s.checkOutcome(sent, call, &f)
		}
	}
	if len(stored) != len(accepted) {
		s.t.Errorf("the stream has %d calls, and %d were accepted", len(stored), len(accepted))
	}
	slices.Sort(sessions)
	sessions = slices.Compact(sessions)
	f.sessions = len(sessions)
	s.checkFiles(sessions)
	s.checkProvider(stored, &f)
	return f
}

// readStream reads every message with a plain consumer, so that one which the journal's own reads would pass over counts too.
// Calls are known by their model, as at the mock.
func (s *stack) readStream(f *findings) map[string]*storedCall {
	ctx, client := s.t.Context(), s.client("observer")
	j := rig.JournalOf(client)
	consumer, err := j.Stream().OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{})
	check(s.t, err)
	messages, err := consumer.Messages(jetstream.PullMaxBytes(8 << 20))
	check(s.t, err)
	defer messages.Stop()
	last, err := j.LastPosition(ctx)
	check(s.t, err)

	calls, previous := map[string]*storedCall{}, map[string]events.Event{}
	of := func(model string) *storedCall {
		if calls[model] == nil {
			calls[model] = &storedCall{}
		}
		return calls[model]
	}
	for position := uint64(0); position < last; {
		msg, err := messages.Next(jetstream.NextMaxWait(time.Minute))
		check(s.t, err)
		if position = must(msg.Metadata()).Sequence.Stream; !strings.HasPrefix(msg.Subject(), string(j.Names().Namespace)+".") {
			continue // a cancel or a deadline
		}
		e, err := client.Decode(ctx, msg.Data())
		check(s.t, err)
		switch d := e.Data.(type) {
		case *events.Request:
			of(d.Model).requests++
			of(d.Model).session = e.Session
		case *events.Attempt:
			f.attempts++
			of(d.Model).attempts = append(of(d.Model).attempts, e.Time)
		case *events.Message:
			of(d.Model).outcomes = append(of(d.Model).outcomes, d)
		case *events.Failed:
			of(d.Model).outcomes = append(of(d.Model).outcomes, d)
		}
		before := previous[e.Session]
		if before.Data != nil && e.Seq != before.NextSeq() {
			s.t.Errorf("session %s: %s has seq %d, want %d", e.Session, e.Type(), e.Seq, before.NextSeq())
		}
		f.noteGap(before, e)
		previous[e.Session] = e
	}
	return calls
}

func (f *findings) noteGap(before, e events.Event) {
	if e.Type().Kind() == events.KindInput {
		return // between calls
	}
	due := before.Time
	if retry, ok := before.Data.(*events.Retry); ok {
		due = retry.Due(due)
	}
	if gap := e.Time.Sub(due); gap > f.recovery {
		f.recovery, f.slowest = gap, fmt.Sprintf("session %s, from %s at %s to %s", e.Session, before.Type(), due.UTC().Format(time.TimeOnly), e.Type())
	}
}

func (s *stack) checkOutcome(sent sentCall, call *storedCall, f *findings) {
	seen := sent.outcome
	var same bool
	switch d := call.outcomes[0].(type) {
	case *events.Message:
		f.answered++
		same = seen.Message != nil && seen.Message.ID == d.Message.ID
	case *events.Failed:
		same = seen.Failure != nil && *seen.Failure == d.Failure
		if code := d.Failure.Code; !sent.stopped && (code == llm.CodeAborted || code == llm.CodeDeadline) || code == llm.CodeStorageFull {
			s.t.Errorf("call %s failed for no cause: %v", sent.id, &d.Failure)
		}
	}
	if !same || seen.Attempts != len(call.attempts) {
		s.t.Errorf("call %s: the agent saw %+v; the stream has %d attempts and %+v", sent.id, seen, len(call.attempts), call.outcomes[0])
	}
}

// checkFiles holds each recorder's file of each session to the stream, and the files to `llmbus verify`.
func (s *stack) checkFiles(sessions []string) {
	logs, client := map[string][]byte{}, s.client("observer")
	for _, id := range sessions {
		var err error
		logs[id], err = rig.Lines(s.t.Context(), rig.JournalOf(client), id)
		check(s.t, err)
	}
	for _, recorder := range s.running["recorder"] {
		var files []string
		eventually(s.t, recorder.name, func() error {
			if files = sessionFiles(recorder.volume); len(files) != len(sessions) {
				return fmt.Errorf("it has %d files for %d sessions", len(files), len(sessions))
			}
			for _, file := range files {
				if text, err := rig.Unpacked(file); err != nil || !bytes.Equal(text, logs[filepath.Base(filepath.Dir(file))]) {
					return fmt.Errorf("%s differs from the stream", file)
				}
			}
			return nil
		})
		for some := range slices.Chunk(files, 1000) {
			if report, err := s.llmbus(append([]string{"verify"}, some...)...); err != nil {
				s.t.Errorf("%v\n%s", err, report)
			}
		}
	}
}

func sessionFiles(dir string) (files []string) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error { // the caller counts them
		if filepath.Base(path) == "session.jsonl" {
			files = append(files, path)
		}
		return nil
	})
	return files
}

// providerRequests stops the mock, so that it reports the requests still open too, and returns all in order of arrival.
func (s *stack) providerRequests() (requests []mock.Request) {
	provider := s.running["mock"][0]
	provider.terminate(time.Minute)
	for line := range strings.Lines(provider.output()) {
		var r mock.Request
		if json.Unmarshal([]byte(line), &r) == nil && r.Number > 0 {
			requests = append(requests, r)
		}
	}
	slices.SortFunc(requests, func(a, b mock.Request) int { return a.Number - b.Number })
	return requests
}

// checkProvider wants, for a call's n-th request, an n-th llm/attempt from before it.
func (s *stack) checkProvider(stored map[string]*storedCall, f *findings) {
	seen := map[string]int{}
	for _, r := range s.providerRequests() {
		if f.providerRequests++; r.Model == "" && r.Error != "" {
			continue // its caller died while sending it, so it never reached a model
		}
		n, call := seen[r.Model], stored[r.Model]
		if seen[r.Model]++; call == nil || n >= len(call.attempts) || r.Received.Before(call.attempts[n]) {
			f.duplicated++
			s.t.Errorf("the mock's request %d, of call %q, has no llm/attempt", r.Number, r.Model)
		}
	}
	if f.providerRequests < f.answered {
		s.t.Errorf("the mock reported %d requests for %d answers", f.providerRequests, f.answered)
	}
}
