package retention

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/journal"
)

const (
	// MeasureEvery is how old a measurement may be, far from every limit.
	MeasureEvery = time.Second
	// nearAge is the same near a limit.
	nearAge        = 5 * time.Millisecond
	measureTimeout = time.Second
	// askFresh, as the body of a request for the quotas, asks for a new measurement.
	askFresh = "fresh"
)

// measurement is the quotas, and the time at which measuring them began.
type measurement struct {
	Quotas
	began time.Time
}

// Monitor is a caller's view of the quotas. Only callers have the permissions to measure all of them, so they answer for clients too.
type Monitor struct {
	j         *journal.Journal
	latest    atomic.Pointer[measurement]
	measuring sync.Mutex
}

// StartMonitor measures storage, and answers clients until ctx ends.
func StartMonitor(ctx context.Context, j *journal.Journal) (*Monitor, error) {
	m := &Monitor{j: j}
	m.latest.Store(&measurement{})
	m.Since(ctx, time.Now())
	stop, err := j.Conn().Answer(j.Names().Quotas(), func(request []byte) []byte {
		quotas := m.latest.Load().Quotas
		if string(request) == askFresh || quotas.NearlyFull() {
			quotas = m.Since(ctx, time.Now())
		}
		body, _ := json.Marshal(quotas) // strings and numbers only
		return body
	})
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, stop)
	return m, nil
}

// Current costs nothing unless storage is nearly full.
func (m *Monitor) Current(ctx context.Context) Quotas {
	if latest := m.latest.Load(); !latest.NearlyFull() {
		return latest.Quotas
	}
	return m.Since(ctx, time.Now().Add(-nearAge))
}

// Since returns a measurement that began no earlier than t.
func (m *Monitor) Since(ctx context.Context, t time.Time) Quotas {
	m.measuring.Lock()
	defer m.measuring.Unlock()
	before := m.latest.Load()
	if !before.began.Before(t) {
		return before.Quotas
	}
	ctx, cancel := context.WithTimeout(ctx, measureTimeout)
	defer cancel()
	began := time.Now()
	quotas, err := Measure(ctx, m.j)
	if err != nil {
		quotas = before.Quotas // a server that does not answer stores nothing either
	}
	if ctx.Err() != nil {
		began = time.Now() // those who queued behind a timeout must not each wait for another
	}
	switch was, is := before.Refusal(journal.Size{}), quotas.Refusal(journal.Size{}); {
	case was == nil && is != nil:
		m.j.Logger().Warn(is.Message)
	case was != nil && is == nil:
		m.j.Logger().Info("there is room again, and new calls are accepted")
	}
	m.latest.Store(&measurement{quotas, began})
	return quotas
}
