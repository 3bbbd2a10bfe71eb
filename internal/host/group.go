// Package host starts and stops a process's services in order.
package host

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// Service is one blocking Run.
type Service struct {
	Name string
	// Run calls ready once it is listening, and returns when ctx ends.
	Run func(ctx context.Context, ready func()) error
	// BeforeStop, if set, lets the service handle the last events of those that stopped before it.
	BeforeStop func()
}

// Group is a set of running services.
type Group struct {
	members []*member
	failed  chan struct{}
	fail    func()
	reload  func(Pipeline) error
}

type member struct {
	Service
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

// Start runs services in order, each once the one before is ready. Ending ctx only interrupts the start.
func Start(ctx context.Context, services ...Service) (*Group, error) {
	g := &Group{failed: make(chan struct{})}
	g.fail = sync.OnceFunc(func() { close(g.failed) })
	for _, s := range services {
		select {
		case <-g.start(ctx, s):
		case <-g.failed:
			return nil, g.Stop()
		case <-ctx.Done():
			return nil, errors.Join(context.Cause(ctx), g.Stop())
		}
	}
	return g, nil
}

func (g *Group) start(ctx context.Context, s Service) <-chan struct{} {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	m, ready := &member{Service: s, cancel: cancel, done: make(chan struct{})}, make(chan struct{})
	g.members = append(g.members, m)
	go func() {
		defer close(m.done)
		err := s.Run(ctx, sync.OnceFunc(func() { close(ready) }))
		if ctx.Err() == nil && err == nil {
			err = errors.New("it stopped by itself")
		}
		if err != nil && !errors.Is(err, context.Canceled) {
			m.err = fmt.Errorf("%s: %w", s.Name, err)
			g.fail()
		}
	}()
	return ready
}

// Failed is closed when a service stops by itself. Stop then says why.
func (g *Group) Failed() <-chan struct{} { return g.failed }

func (g *Group) check(context.Context) error {
	select {
	case <-g.failed:
		return errors.New("it failed, so the others are stopping too")
	default:
		return nil
	}
}

// Stop ends the services in reverse order, so that work in progress drains through those that remain.
func (g *Group) Stop() error {
	var errs []error
	for _, m := range slices.Backward(g.members) {
		if m.BeforeStop != nil {
			m.BeforeStop()
		}
		m.cancel()
		<-m.done
		errs = append(errs, m.err)
	}
	g.members = nil
	return errors.Join(errs...)
}
