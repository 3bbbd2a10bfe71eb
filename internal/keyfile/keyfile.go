// Package keyfile is the adapter of a route whose key is in a file, and may be replaced at any time.
package keyfile

import (
	"cmp"
	"context"
	"iter"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/llmbus/llmbus/internal/secret"
	"github.com/llmbus/llmbus/pkg/llm"
)

// refusalLifetime is how long a key that the provider refused gives way to the other.
const refusalLifetime = time.Minute

// dialectAdapter is what the adapter of every dialect can do.
type dialectAdapter interface {
	llm.Adapter
	llm.Preparer
	llm.TokenCounter
	CloseIdleConnections()
}

// Adapter reads the file for each request, which costs microseconds and misses no kind of change.
// It keeps the key before the newest until the provider has accepted the newest, which may be mistyped or not yet active.
type Adapter struct {
	file   *secret.File
	build  func(key string) (llm.Adapter, error)
	issuer string
	logger *slog.Logger

	mu               sync.Mutex
	newest, previous *keyed
}

// keyed is an adapter for one key.
type keyed struct {
	dialectAdapter
	key       string
	refusedAt time.Time
}

// Open returns an adapter that calls build for each key that the file comes to hold.
func Open(path string, build func(key string) (llm.Adapter, error), logger *slog.Logger) (*Adapter, error) {
	file, err := secret.Open(path, 1)
	if err != nil {
		return nil, err
	}
	a := &Adapter{file: file, build: build, logger: logger.With("apiKeyFile", path)}
	if err := a.read(file.Current); err != nil {
		return nil, err
	}
	a.issuer = a.newest.Issuer()
	return a, nil
}

// Inherit keeps the key that works in the adapter which a reload replaces with a, if that has the same issuer: its file and provider.
func (a *Adapter) Inherit(replaced llm.Adapter) {
	old, ok := replaced.(*Adapter)
	if !ok || old.issuer != a.issuer {
		return
	}
	old.mu.Lock()
	key := cmp.Or(old.previous, old.newest).key
	old.mu.Unlock()
	a.mu.Lock()
	defer a.mu.Unlock()
	if adapter, err := a.build(key); err == nil && key != a.newest.key {
		a.previous = &keyed{dialectAdapter: adapter.(dialectAdapter), key: key}
	}
}

func (a *Adapter) read(keys func() ([]string, error)) error {
	found, err := keys()
	if err != nil || a.newest != nil && found[0] == a.newest.key {
		return err
	}
	adapter, err := a.build(found[0])
	if err != nil {
		return err
	}
	if a.newest != nil {
		a.logger.Info("the key has changed")
		a.previous = a.usable()
	}
	a.newest = &keyed{dialectAdapter: adapter.(dialectAdapter), key: found[0]}
	return nil
}

func (a *Adapter) usable() *keyed {
	refused := func(k *keyed) bool { return time.Since(k.refusedAt) < refusalLifetime }
	if a.previous != nil && refused(a.newest) && !refused(a.previous) {
		return a.previous
	}
	return a.newest
}

// choose returns the adapter for the next request.
func (a *Adapter) choose(keys func() ([]string, error)) *keyed {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.read(keys); err != nil {
		a.logger.Warn("the old key stays", "error", err)
	}
	return a.usable()
}

// settle notes what the provider made of a key, and reports whether a request that it refused should go again with another.
func (a *Adapter) settle(used *keyed, failure *llm.Failure) (again bool) {
	if failure != nil && failure.Code != llm.CodeAuth {
		return false
	}
	a.mu.Lock()
	switch {
	case failure == nil && used == a.newest && a.previous != nil:
		go a.previous.CloseIdleConnections() // it may wait for a response's end
		a.previous = nil
	case failure != nil && failure.Status != http.StatusForbidden: // which is about the request, not the key
		if used == a.newest && a.previous != nil && time.Since(used.refusedAt) >= refusalLifetime {
			a.logger.Warn("the provider refuses the new key, so the old one is tried", "error", failure)
		}
		used.refusedAt = time.Now()
	}
	a.mu.Unlock()
	return failure != nil && a.choose(a.file.Latest).key != used.key
}

// Issuer implements llm.Adapter. It outlasts a key, as a session's private state does.
func (a *Adapter) Issuer() string { return a.issuer }

// Stream implements llm.Adapter.
func (a *Adapter) Stream(ctx context.Context, req llm.Request) iter.Seq[llm.Chunk] {
	return a.Prepare(req).Stream(ctx)
}

// Prepare implements llm.Preparer. A refusal of a key that has since been replaced is marked llm.OtherKey.
func (a *Adapter) Prepare(req llm.Request) llm.Prepared {
	used := a.choose(a.file.Current)
	prepared := used.Prepare(req)
	stream := prepared.Stream
	prepared.Stream = func(ctx context.Context) iter.Seq[llm.Chunk] {
		return func(yield func(llm.Chunk) bool) {
			for chunk := range stream(ctx) {
				if chunk.Reason != nil && a.settle(used, chunk.Reason.Failure) {
					chunk.Reason.Failure.MoveTo = llm.OtherKey
				}
				if !yield(chunk) {
					return
				}
			}
		}
	}
	return prepared
}

// CountTokens implements llm.TokenCounter. A count is no attempt, so it is simply asked again with another key.
func (a *Adapter) CountTokens(ctx context.Context, req llm.Request) (llm.TokenCount, *llm.Failure) {
	for {
		used := a.choose(a.file.Current)
		if count, failure := used.CountTokens(ctx, req); !a.settle(used, failure) {
			return count, failure
		}
	}
}

// CloseIdleConnections closes the connections kept for reuse.
func (a *Adapter) CloseIdleConnections() {
	a.mu.Lock()
	newest, previous := a.newest, a.previous
	a.mu.Unlock()
	newest.CloseIdleConnections()
	if previous != nil {
		previous.CloseIdleConnections()
	}
}
