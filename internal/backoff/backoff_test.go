package backoff

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"
)

func TestDelaysDoubleUpToTheMaximumAndStartAgain(t *testing.T) {
	b := Exponential{First: 2, Max: 10}
	got := []time.Duration{b.Next(), b.Next(), b.Next(), b.Next(), b.Next()}
	b.Reset()
	got = append(got, b.Next())
	if want := []time.Duration{2, 4, 8, 10, 10, 2}; !slices.Equal(got, want) {
		t.Errorf("delays = %v, want %v", got, want)
	}
}

func TestAWaitEndsWithItsContextsCause(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	cause := errors.New("shutting down")
	cancel(cause)
	b := Exponential{First: time.Hour, Max: time.Hour}
	if err := b.Wait(ctx); !errors.Is(err, cause) {
		t.Errorf("err = %v, want the cause", err)
	}
}
