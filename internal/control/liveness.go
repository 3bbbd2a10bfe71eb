package control

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	// answerTimeout is how long a running service has to answer one request.
	answerTimeout = 2 * time.Second
	// AbsenceGrace is how long a service may be silent before it counts as gone: longer than it takes to leave a dead server.
	AbsenceGrace = 10 * time.Second
)

// Owner answers other processes that ask whether this one, or some work of it, is still running.
// A caller owns attempts, and a gateway the calls that only its connected clients can receive.
type Owner struct {
	ID     string // a token that is alive until Close
	Close  func() // stops answering
	tokens sync.Map
}

func ownerSubject(j *journal.Journal, id string) string { return j.Names().Control("owner." + id) }

// NewOwner starts to answer.
func NewOwner(j *journal.Journal) (o *Owner, err error) {
	o = &Owner{ID: events.NewID()}
	o.tokens.Store(o.ID, nil)
	o.Close, err = j.Conn().Answer(ownerSubject(j, o.ID), func(token []byte) []byte {
		if _, ok := o.tokens.Load(string(token)); ok {
			return token
		}
		return nil
	})
	return o, err
}

// NewToken returns a token that is alive until release is called.
func (o *Owner) NewToken() (token string, release func()) {
	token = o.ID + "/" + events.NewID()
	o.tokens.Store(token, nil)
	return token, func() { o.tokens.Delete(token) }
}

// Alive asks a token's owner, once, whether the token is still in use.
func Alive(ctx context.Context, j *journal.Journal, token string) bool {
	id, _, _ := strings.Cut(token, "/")
	if events.ValidateID("owner", id) != nil {
		return false
	}
	reply, err := j.Conn().Ask(ctx, answerTimeout, ownerSubject(j, id), []byte(token))
	return err == nil && string(reply) == token
}

// Gone asks until a token's owner answers, and reports whether it was silent for AbsenceGrace.
// That time starts again whenever this process's own connection was the one at fault.
func Gone(ctx context.Context, j *journal.Journal, token string) (bool, error) {
	delays := backoff.Exponential{First: 10 * time.Millisecond, Max: 250 * time.Millisecond}
	since, reconnects := time.Now(), j.Conn().Stats().Reconnects
	for {
		asked := time.Now()
		if Alive(ctx, j, token) {
			return false, nil
		}
		if n := j.Conn().Stats().Reconnects; n != reconnects || !j.Conn().IsConnected() {
			since, reconnects = time.Now(), n
		}
		if asked.Sub(since) > AbsenceGrace {
			return true, nil
		}
		if err := delays.Wait(ctx); err != nil {
			return false, err
		}
	}
}
