package journal_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/journal"
)

// soloist is a process that keeps writing, and so is alone on its stream unless a test steps in.
type soloist struct {
	*rig.Rig
	t     *testing.T
	j     *journal.Journal
	pause func()
}

func newSoloist(t *testing.T) *soloist {
	t.Helper()
	r := rig.New(t, journal.Storage{InMemory: true})
	s := &soloist{Rig: r, t: t, j: r.Journal()}
	ctx, stop := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := 0; journal.Sleep(ctx, time.Millisecond) == nil; i++ {
			if err := note(t, s.j, "filler"+strconv.Itoa(i%64), make([]string, 8)...); err != nil && ctx.Err() == nil {
				t.Error(err)
			}
		}
	})
	s.pause = func() {
		stop()
		writer.Wait()
	}
	t.Cleanup(s.pause)
	return s
}

func (s *soloist) until(what string, done func() bool) {
	s.t.Helper()
	for ctx := rig.Context(s.t); !done(); {
		if journal.Sleep(ctx, time.Millisecond) != nil {
			s.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func TestAFollowerMissesNothingWhenASoloEnds(t *testing.T) {
	t.Parallel()
	for _, ending := range []string{"gap", "pause"} {
		t.Run(ending, func(t *testing.T) {
			s := newSoloist(t)
			s.Must(note(t, s.j, "s"))
			subscriptions := s.j.Conn().NumSubscriptions
			following := subscriptions() + 1
			follower, err := s.j.Follow("s")
			s.Must(err)
			defer follower.Close()
			next := func() journal.Record {
				for {
					if r, err := follower.Next(rig.Context(t)); !errors.Is(err, journal.ErrQuiet) {
						s.Must(err)
						return r
					}
				}
			}
			next() // the header
			written := 0
			passOn := func(writer *journal.Journal) {
				written++
				s.Must(note(t, writer, "s", strconv.Itoa(written)))
				e, err := s.j.Peek(t.Context(), next())
				if s.Must(err); textOf(e) != strconv.Itoa(written) {
					t.Fatalf("followed %q, want %d", textOf(e), written)
				}
			}
			other := s.Journal()
			s.until("the follower needs no subscription", func() bool {
				passOn(s.j)
				return subscriptions() < following
			})
			if ending == "pause" {
				s.pause()
			}
			passOn(other)
			s.until("the follower has subscribed again", func() bool {
				passOn(other)
				return subscriptions() == following
			})
			passOn(s.j)
		})
	}
}

// worker handles the notes of the session "work", and counts how often it was given each.
type worker struct {
	stop    func()
	ended   chan error
	mu      sync.Mutex
	handled map[string]int
}

func (s *soloist) work(j *journal.Journal, handle func(ctx context.Context, text string) error) *worker {
	w := &worker{handled: map[string]int{}, ended: make(chan error, 1)}
	ctx, stop := context.WithCancel(s.t.Context())
	ready := make(chan struct{})
	go func() {
		defer close(w.ended)
		w.ended <- j.Run(ctx, func() { close(ready) }, journal.Work{
			Consumer: j.Names().Requests("*"), Busy: true,
			Wants: func(r journal.Record, _ bool) bool { return r.Session() == "work" && r.Type() != events.TypeHeader },
			Handle: func(ctx context.Context, t journal.Trigger) error {
				e, err := j.Peek(ctx, t.Record)
				if err != nil {
					return err
				}
				w.mu.Lock()
				w.handled[textOf(e)]++
				w.mu.Unlock()
				return handle(ctx, textOf(e))
			},
		})
	}()
	w.stop = sync.OnceFunc(func() {
		stop()
		s.Must(<-w.ended)
	})
	s.t.Cleanup(w.stop)
	<-ready
	return w
}

func (w *worker) times(text string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.handled[text]
}

func succeed(context.Context, string) error { return nil }

func (s *soloist) resting() bool {
	_, _, resting := s.j.Resting(s.j.Names().Requests("*").Name)
	return resting
}

// give stores a trigger, and waits until one of the workers has it.
func (s *soloist) give(text string, workers ...*worker) {
	s.t.Helper()
	s.Must(note(s.t, s.j, "work", text))
	s.until(text+" is handled", func() bool {
		for _, w := range workers {
			if w.times(text) > 0 {
				return true
			}
		}
		return false
	})
}

func TestNoTriggerIsLostAndFewComeTwiceAcrossARest(t *testing.T) {
	t.Parallel()
	s := newSoloist(t)
	w, given := s.work(s.j, succeed), 0
	giveUntil := func(what string, done func() bool) {
		s.until(what, func() bool {
			given++
			s.Must(note(t, s.j, "work", strconv.Itoa(given)))
			return done()
		})
	}
	giveUntil("the consumer rests", s.resting)
	more := given + 50
	giveUntil("the echo has brought some", func() bool { return given > more })
	s.Must(note(t, s.Journal(), "work", "from elsewhere"))
	giveUntil("the consumer is back", func() bool { return w.times("from elsewhere") > 0 })
	s.give("last", w)
	s.Must(s.j.AwaitIdle(rig.Context(t), s.j.Names().Requests("*")))
	w.stop()
	again := 0 // those that were under way when a rest ended
	for i := 1; i <= given; i++ {
		n := w.times(strconv.Itoa(i))
		if again += n - 1; n == 0 {
			t.Errorf("trigger %d of %d was lost", i, given)
		}
	}
	if again > 25 {
		t.Errorf("%d of %d triggers came again", again, given)
	}
}

func TestATriggerThatFailsDuringARestComesAgain(t *testing.T) {
	t.Parallel()
	s := newSoloist(t)
	var failed atomic.Bool
	w := s.work(s.j, func(_ context.Context, text string) error {
		if text == "flaky" && !failed.Swap(true) {
			return journal.Later(time.Millisecond)
		}
		return nil
	})
	s.until("the consumer rests", s.resting)
	s.give("flaky", w)
	s.until("it comes again", func() bool { return w.times("flaky") == 2 })
}

func TestAnUnfinishedTriggerOutlivesTheProcessThatRested(t *testing.T) {
	t.Parallel()
	s := newSoloist(t)
	first := s.work(s.j, func(ctx context.Context, text string) error {
		if text == "unfinished" {
			<-ctx.Done()
			return ctx.Err()
		}
		return nil
	})
	s.until("the consumer rests", s.resting)
	s.give("finished", first)
	s.give("unfinished", first)
	s.give("later", first)
	first.stop()
	s.pause()

	second := s.work(s.Journal(), succeed)
	s.until("the next process has it", func() bool { return second.times("unfinished") > 0 })
	if second.stop(); second.times("finished") > 0 {
		t.Error("the consumer was not moved past what was finished")
	}
}

func TestLongWorkEndsARest(t *testing.T) {
	t.Parallel()
	s := newSoloist(t)
	w := s.work(s.j, func(ctx context.Context, text string) error {
		if text == "long" {
			<-ctx.Done()
		}
		return nil
	})
	s.until("the consumer rests", s.resting)
	s.give("long", w)
	s.until("the consumer has it", func() bool { return w.times("long") == 2 })
	if s.resting() {
		t.Error("the consumer still rests, and falls ever further behind")
	}
}

func TestAWorkerThatJoinsDuringARestGetsItsShare(t *testing.T) {
	t.Parallel()
	s := newSoloist(t)
	first := s.work(s.j, succeed)
	s.until("the consumer rests", s.resting)
	second, given := s.work(s.Journal(), succeed), 0
	s.until("the rest has ended", func() bool { return !s.resting() })
	s.until("each has had a trigger that the other has not", func() bool {
		given++
		s.give(fmt.Sprint(given), first, second)
		var onlyFirst, onlySecond bool
		for i := range given {
			a, b := first.times(fmt.Sprint(i)), second.times(fmt.Sprint(i))
			onlyFirst, onlySecond = onlyFirst || a > b, onlySecond || b > a
		}
		return onlyFirst && onlySecond
	})
}

// A server counts a message as pending some time after it has acknowledged it.
func TestAConsumerThatWronglySaysNothingIsPendingLosesNoTrigger(t *testing.T) {
	t.Parallel()
	r := rig.New(t, journal.Storage{InMemory: true})
	j, m := meddledJournal(t, r)
	s, name := &soloist{Rig: r, t: t, j: j}, j.Names().Requests("*").Name
	_, err := j.Stream().PauseConsumer(t.Context(), name, time.Now().Add(time.Hour))
	s.Must(err)
	w := s.work(j, succeed)
	s.Must(note(t, j, "work", "uncounted"))
	uncounted := meddling{text: `"num_pending":2`, with: `"num_pending":0`, incoming: true}

	m.next(t, uncounted)
	readers, err := j.Readers(t.Context())
	s.Must(err)
	if done := readers[slices.IndexFunc(readers, func(r journal.Reader) bool { return r.Name == name })].Done; done != 0 {
		t.Errorf("a prune would take the messages up to %d for read", done)
	}

	m.next(t, uncounted, uncounted)
	s.until("the consumer has been asked twice, or rests", func() bool {
		for range 100 {
			s.Must(j.Cancel(t.Context(), "filler", "c"))
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		return len(m.queue) == 0 || s.resting()
	})
	_, err = j.Stream().ResumeConsumer(t.Context(), name)
	s.Must(err)
	s.until("the trigger is handled", func() bool { return w.times("uncounted") > 0 })
}

func TestARestDoesNotMoveTheConsumerOfAStreamMadeAnew(t *testing.T) {
	t.Parallel()
	r := rig.New(t, journal.Storage{InMemory: true})
	s, admin := &soloist{Rig: r, t: t, j: r.Journal()}, r.Journal()
	first := s.work(s.j, succeed)
	s.until("the consumer rests", func() bool {
		s.Must(note(t, s.j, "filler", make([]string, 100)...))
		return s.resting()
	})
	s.Must(admin.JetStream().DeleteStream(t.Context(), admin.Names().Stream()))
	s.Must(journal.Provision(t.Context(), admin.Conn(), r.Namespace, journal.Storage{InMemory: true}))
	if err := <-first.ended; err == nil || !strings.Contains(err.Error(), "lost the consumer") {
		t.Errorf("the service ended with %v", err)
	}
	s.j = r.Journal()
	s.give("anew", s.work(s.j, succeed))
}
