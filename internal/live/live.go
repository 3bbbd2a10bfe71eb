// Package live holds the settings that a reload replaces while services run.
package live

import (
	"errors"
	"sync"
	"sync/atomic"
)

// Value is a setting. What Load returns is never changed: Store replaces it whole.
type Value[T any] struct {
	current atomic.Pointer[T]

	mu       sync.Mutex
	watchers map[*func(T) error]struct{}
}

// New returns a Value that holds v.
func New[T any](v T) *Value[T] {
	l := &Value[T]{watchers: map[*func(T) error]struct{}{}}
	l.current.Store(&v)
	return l
}

// Load returns the setting in force.
func (l *Value[T]) Load() T { return *l.current.Load() }

// Store replaces the setting, and returns once every watcher has acted on it.
func (l *Value[T]) Store(v T) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.current.Store(&v)
	for watcher := range l.watchers {
		err = errors.Join(err, (*watcher)(v))
	}
	return err
}

// Watch calls apply with the setting now, and with each later one until stop is called. No two calls overlap.
func (l *Value[T]) Watch(apply func(T) error) (stop func(), err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := apply(l.Load()); err != nil {
		return nil, err
	}
	l.watchers[&apply] = struct{}{}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.watchers, &apply)
	}, nil
}
