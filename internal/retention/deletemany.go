package retention

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
)

const deletesAtOnce = 8

// DeleteManyReport says what a delete of many sessions did, or in a dry run would do.
type DeleteManyReport struct {
	Deleted []string `json:"deleted"`
	// Spared have a call or a run under way, or were used again during the delete. Only a delete by age spares any.
	Spared []string `json:"spared,omitempty"`
	// Copies are the forks and sub-agents of deleted sessions that were not selected.
	Copies []string `json:"copies,omitempty"`
	// Unreached and MayRemain are as in a DeleteReport.
	Unreached []string `json:"unreached,omitempty"`
	MayRemain []string `json:"mayRemain,omitempty"`
}

// DeleteMany erases the selected sessions as Delete does. It needs a running recorder. progress counts sessions.
func DeleteMany(ctx context.Context, j *journal.Journal, s Selection, progress Progress) (DeleteManyReport, error) {
	var idleSince time.Time
	if s.OlderThan > 0 {
		idleSince = time.Now().Add(-s.OlderThan)
	}
	chosen, err := choose(ctx, j, s, idleSince)
	m := &manyDeleter{j: j, onlyIdle: s.OlderThan > 0, progress: progress, chosen: chosen}
	m.report = DeleteManyReport{Deleted: []string{}, Spared: chosen.busy, Copies: chosen.copies}
	for batch := range slices.Chunk(chosen.picked, control.IDsPerRequest) {
		if s.DryRun {
			m.report.Deleted = append(m.report.Deleted, batch...)
		} else if err = m.erase(ctx, batch); err != nil {
			break
		}
	}
	if err != nil {
		err = fmt.Errorf("delete: %w", err)
	}
	return m.report, err
}

type manyDeleter struct {
	j        *journal.Journal
	onlyIdle bool
	progress Progress
	chosen   choice
	objects  objectList

	mu     sync.Mutex
	done   int
	report DeleteManyReport
}

// erase takes the sessions from the stream, and then from the archives. Until then a later delete still finds them.
func (m *manyDeleter) erase(ctx context.Context, batch []string) error {
	if err := m.cancelRuns(ctx, batch); err != nil {
		return err
	}
	var gone []string
	err := forEach(ctx, batch, deletesAtOnce, func(ctx context.Context, id string) error {
		d := &deleter{j: m.j, id: id, progress: func(int, int) {}, objects: &m.objects, oneOfMany: true}
		if m.onlyIdle {
			d.idleSince = time.UnixMilli(m.chosen.ByID[id].UpdatedAt)
		}
		err := d.eraseFromStream(ctx)
		m.mu.Lock()
		defer m.mu.Unlock()
		switch {
		case errors.Is(err, errInUse):
			m.report.Spared = append(m.report.Spared, id)
		case err != nil:
			return fmt.Errorf("session %s: %w", id, err)
		default:
			gone = append(gone, id)
		}
		m.report.MayRemain = union(m.report.MayRemain, d.report.MayRemain)
		m.done++
		m.progress(m.done, len(m.chosen.picked))
		return nil
	})
	if err != nil {
		return err
	}
	_, unreached, err := eraseFiles(ctx, m.j, gone)
	if err == nil {
		m.report.Deleted = append(m.report.Deleted, gone...)
	}
	m.report.Unreached = union(m.report.Unreached, unreached)
	return err
}

// cancelRuns keeps a run from going on, and starting sub-agents anew, when those that it has are deleted before it.
func (m *manyDeleter) cancelRuns(ctx context.Context, batch []string) error {
	for _, id := range slices.Backward(batch) {
		if m.onlyIdle || !isUnderWay(m.chosen.ByID[id]) {
			continue
		}
		if err := (&deleter{j: m.j, id: id}).cancelRun(ctx); err != nil {
			return err
		}
	}
	return nil
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(append(a, b...))))
}
