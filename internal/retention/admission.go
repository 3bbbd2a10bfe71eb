package retention

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goccy/go-json"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/topology"
)

// EnforceQuotas has a journal refuse input that the quotas have no room for, as STORAGE_FULL, before any of it is stored.
func EnforceQuotas(j *journal.Journal) {
	a := &admission{j: j}
	// Should the first measurement time out, the stream's limit still holds.
	a.latest.Store(&measurement{Quotas: quotasOf(*j.Stream().CachedInfo(), jetstream.StreamInfo{}, control.ArchiveUsage{}, topology.Account{})})
	j.AdmitWith(a.admit)
}

// Refusal returns why a running caller refuses new calls. It is nil if there is room, or if no caller answers.
func Refusal(ctx context.Context, j *journal.Journal) error {
	ctx, cancel := context.WithTimeout(ctx, measureTimeout)
	defer cancel()
	quotas, _ := (&admission{j: j}).askCaller(ctx, false) // no answer is no quotas
	return quotas.Err()
}

// admission is one process's check of its own input.
type admission struct {
	j      *journal.Journal
	latest atomic.Pointer[measurement]

	mu sync.Mutex
	// writing is admitted and not yet stored. written was stored after the latest measurement began.
	writing, written journal.Size
}

func add(a, b journal.Size, sign int64) journal.Size {
	return journal.Size{Inline: a.Inline + sign*b.Inline, Objects: a.Objects + sign*b.Objects}
}

func (a *admission) admit(ctx context.Context, size journal.Size) (release func(), err error) {
	arrived := time.Now()
	if latest := a.latest.Load(); size.Objects == 0 && !latest.NearlyFull() && arrived.Sub(latest.began) < MeasureEvery {
		return func() {}, nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.latest.Load().began.Before(arrived) {
		a.measure(ctx, size.Objects > 0)
	}
	if refusal := a.latest.Load().Refusal(add(add(size, a.writing, 1), a.written, 1)); refusal != nil {
		return nil, refusal
	}
	a.writing = add(a.writing, size, 1)
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.writing = add(a.writing, size, -1)
		a.written = add(a.written, size, 1)
	}, nil
}

// measure keeps the last quotas if the server does not answer: it then stores nothing either.
func (a *admission) measure(ctx context.Context, fresh bool) {
	next := &measurement{a.latest.Load().Quotas, time.Now()}
	quotas, err := a.askCaller(ctx, fresh)
	if err != nil {
		quotas, err = a.measureAlone(ctx)
	}
	if err == nil {
		next.Quotas, a.written = quotas, journal.Size{}
	}
	if time.Since(next.began) >= measureTimeout {
		next.began = time.Now() // those who queued behind a timeout must not each wait for another
	}
	a.latest.Store(next)
}

func (a *admission) askCaller(ctx context.Context, fresh bool) (quotas Quotas, err error) {
	var body []byte
	if fresh {
		body = []byte(askFresh)
	}
	reply, err := a.j.Conn().Ask(ctx, 2*measureTimeout, a.j.Names().Quotas(), body)
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(reply, &quotas)
	return quotas, err
}

// measureAlone is for a client with no caller to ask. It sees the streams, but not the files, the disk or the account.
func (a *admission) measureAlone(ctx context.Context) (Quotas, error) {
	ctx, cancel := context.WithTimeout(ctx, measureTimeout)
	defer cancel()
	log, objects, err := measureStreams(ctx, a.j)
	return quotasOf(log, objects, control.ArchiveUsage{}, topology.Account{}), err
}
