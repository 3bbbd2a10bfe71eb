package retention

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/llm"
)

const (
	// New input may not use a quota's reserve: a fifth of it, up to these.
	maxReserveBytes, maxReserveInodes = 512 << 20, 20_000
	// These are more than can be used up while a measurement is in use, far from the limits.
	marginBytes, marginInodes = 128 << 20, 20_000
)

// Quota is one limit on storage.
type Quota struct {
	Name  string `json:"name"`
	Used  int64  `json:"used"`
	Limit int64  `json:"limit"`
	// Inodes says that Used and Limit count inodes, not bytes.
	Inodes bool `json:"inodes,omitempty"`
	// Files is the part of Used that is session files, which a prune leaves.
	Files int64 `json:"files,omitempty"`
	// Copies is how many times each byte of new input counts.
	Copies journal.Size `json:"copies"`
}

func (q Quota) reserve() int64 {
	if q.Inodes {
		return min(q.Limit/5, maxReserveInodes)
	}
	return min(q.Limit/5, maxReserveBytes)
}

// available is what new input may still use.
func (q Quota) available() int64 { return q.Limit - q.reserve() - q.Used }

func (q Quota) cost(size journal.Size) int64 {
	return size.Inline*q.Copies.Inline + size.Objects*q.Copies.Objects
}

func (q Quota) format(n int64) string {
	if q.Inodes {
		return humanize.Comma(n)
	}
	return humanize.IBytes(uint64(max(n, 0)))
}

func (q Quota) failure(consequence string) *llm.Failure {
	files := ""
	if q.Files > 0 {
		files = fmt.Sprintf(", %s of it by session files", q.format(q.Files))
	}
	return llm.Failf(llm.CodeStorageFull, "%s: %s of %s (%s) is used%s; make room with `llmbus prune` or `llmbus delete`",
		consequence, q.format(q.Used), q.Name, q.format(q.Limit), files)
}

// Quotas is every limit that a namespace's storage is under.
type Quotas []Quota

// Refusal says why input of a size is refused, if it would reach into a reserve. It is otherwise nil.
func (qs Quotas) Refusal(size journal.Size) *llm.Failure {
	for _, q := range qs {
		switch {
		case q.available() <= 0:
			return q.failure("new calls are refused")
		case q.cost(size) > q.available():
			return q.failure(fmt.Sprintf("the request needs %s, and %s is left for new calls", q.format(q.cost(size)), q.format(q.available())))
		}
	}
	return nil
}

// Err is the Refusal of the smallest call, as an error.
func (qs Quotas) Err() error {
	if refusal := qs.Refusal(journal.Size{}); refusal != nil {
		return refusal
	}
	return nil
}

// Cutoff says why running attempts must end, once half of a reserve is gone. The rest is for closing events.
func (qs Quotas) Cutoff() *llm.Failure {
	for _, q := range qs {
		if q.Limit-q.Used <= q.reserve()/2 {
			return q.failure("the attempt was ended")
		}
	}
	return nil
}

// NearlyFull reports whether a refusal could come before the next routine measurement.
func (qs Quotas) NearlyFull() bool {
	return slices.ContainsFunc(qs, func(q Quota) bool {
		if q.Inodes {
			return q.available() < marginInodes
		}
		return q.available() < marginBytes
	})
}
