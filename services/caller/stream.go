package caller

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/memory"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

const (
	// maxRunBytes is how far reading may get ahead of storing.
	maxRunBytes = 256 << 10
	// chunkOverhead is roughly the JSON around a chunk's content.
	chunkOverhead = 64
	// A caller with nothing to append checks this often that the attempt is still its own.
	fenceCheck = 3 * time.Second
)

var errFenced = errors.New("the attempt has been closed by another")

// stream makes the provider request and stores the reply. A run is whatever
// was read while the previous one was being stored.
func (c *caller) stream(ctx context.Context, hangUp func(), job *job, plan Plan) error {
	buffer := newRunBuffer()
	read := make(chan struct{})
	go func() {
		defer close(read)
		memory.GrowStack()
		buffer.fill(processRuns.widen(plan.timedChunks(ctx)))
	}()
	defer func() { <-read }()
	defer buffer.abandon()
	defer hangUp()

	owns := func(s *events.State) bool {
		return s.Phase() == events.Streaming && s.Call.Attempt.Owner == plan.Attempt.Owner
	}
	store := func(r run) error {
		_, err := c.j.Update(c.storing, job.session, func(s *events.State) ([]events.Event, error) {
			if !owns(s) {
				return nil, errFenced
			}
			data := s.Call.NewRun(r.chunks...)
			data.OffsetsMs = r.offsetsMs
			return []events.Event{{Time: r.first, Data: data}}, nil
		})
		return err
	}
	ticker := time.NewTicker(fenceCheck)
	defer ticker.Stop()
	for quiet, begun := true, false; ; {
		select {
		case <-ticker.C:
			mine := true
			if quiet {
				_ = c.j.View(ctx, job.session, func(s *events.State) { mine = owns(s) }) // the next append asks again
			}
			if !mine {
				return errFenced
			}
			quiet = true
		case <-buffer.filled:
			r := buffer.take()
			finish := r.chunks[len(r.chunks)-1].Reason
			if finish != nil {
				finish.Failure = plan.withRetirementHint(finish.Failure, time.Now())
				c.cooldowns.note(c.storing, plan, finish.Failure)
			}
			begun = begun || hasContent(r.chunks)
			if finish != nil && finish.Failure != nil && !begun && !plan.Attempt.Replayed {
				finish.Failure = new(c.passOver(plan, *finish.Failure))
			}
			if finish != nil && finish.Failure != nil {
				_ = c.stops.restoreDeadline(c.storing, job) // a wait may follow; if this fails, the next attempt does it
			}
			err := store(r)
			if errors.Is(err, journal.ErrFull) {
				hangUp()
				return store(run{chunks: []llm.Chunk{llm.FailedChunk(llm.Failf(llm.CodeStorageFull, "%v", err))}})
			}
			if err == nil {
				job.stored(plan, r.chunks)
			}
			if err != nil || finish != nil {
				return err
			}
			quiet = false
		}
	}
}

// chunks is the attempt itself.
func (p Plan) chunks(ctx context.Context) iter.Seq[llm.Chunk] {
	if p.Route.Unusable != nil {
		finish := llm.FailedChunk(p.Route.Unusable)
		finish.Cost = money.Free()
		return func(yield func(llm.Chunk) bool) { yield(finish) }
	}
	if p.prepared != nil {
		return p.prepared.Stream(ctx)
	}
	return p.Route.Adapter.Stream(ctx, p.Request)
}

type run struct {
	first     time.Time
	chunks    []llm.Chunk
	offsetsMs []int64
	bytes     int
}

// offsetMs is a time in whole milliseconds after the run's.
func (r *run) offsetMs(t time.Time) int64 { return t.UnixMilli() - r.first.UnixMilli() }

// runBuffer hands chunks from the goroutine that reads them to the one that stores them.
type runBuffer struct {
	filled chan struct{} // has a token exactly when next has chunks that take has not been told of

	mu        sync.Mutex
	room      sync.Cond
	next      run
	scratch   *[]llm.Chunk // lends next its chunks
	abandoned bool
}

// scratches spare a run the garbage of growing, since nobody knows how long it will be.
var scratches = sync.Pool{New: func() any { return new([]llm.Chunk) }}

func newRunBuffer() *runBuffer {
	b := &runBuffer{filled: make(chan struct{}, 1)}
	b.room.L = &b.mu
	return b
}

// fill ends with a finish, even if the adapter gives none.
func (b *runBuffer) fill(chunks iter.Seq2[llm.Chunk, time.Time]) {
	finished := false
	for chunk, read := range chunks {
		if finished || !b.add(chunk, read) {
			return
		}
		finished = chunk.Reason != nil
	}
	if !finished {
		b.add(llm.FailedChunk(llm.Failf(llm.CodeTransport, "the reply ended before its finish")), time.Now())
	}
}

func (b *runBuffer) add(chunk llm.Chunk, read time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.next.bytes >= maxRunBytes && !b.abandoned {
		b.room.Wait()
	}
	if b.abandoned {
		return false
	}
	r := &b.next
	if len(r.chunks) == 0 {
		b.scratch = scratches.Get().(*[]llm.Chunk)
		r.first, r.chunks = read, *b.scratch
		b.filled <- struct{}{}
	} else if offset := r.offsetMs(read); offset != 0 || r.offsetsMs != nil {
		r.offsetsMs = append(append(r.offsetsMs, make([]int64, len(r.chunks)-len(r.offsetsMs))...), offset)
	}
	r.chunks = append(r.chunks, chunk)
	r.bytes += chunkOverhead + len(chunk.Text) + len(chunk.ArgumentsDelta)
	if chunk.Native != nil {
		r.bytes += len(chunk.Native.JSON)
	}
	if chunk.Block != nil {
		r.bytes += len(chunk.Block.Text) + len(chunk.Block.Arguments) + len(chunk.Block.Native.JSON)
	}
	return true
}

func (b *runBuffer) take() run {
	b.mu.Lock()
	defer b.mu.Unlock()
	r := b.next
	r.chunks = slices.Clone(r.chunks)
	clear(b.next.chunks)
	*b.scratch, b.next = b.next.chunks[:0], run{}
	scratches.Put(b.scratch)
	b.room.Signal()
	return r
}

func (b *runBuffer) abandon() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.abandoned = true
	b.room.Signal()
}
