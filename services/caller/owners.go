package caller

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
)

// ownerTimeout is how long an attempt's owner has to say that it is alive.
const ownerTimeout = 2 * time.Second

// owners issues owner tokens and vouches for those in use. A trigger also comes
// again when nothing is wrong, after a server restart for one, and closing a
// healthy attempt would cost a second provider request.
type owners struct {
	j      *journal.Journal
	id     string
	sub    *nats.Subscription
	active sync.Map // of tokens
}

func answerForOwners(j *journal.Journal) (o *owners, err error) {
	o = &owners{j: j, id: events.NewID()}
	o.sub, err = j.Conn().Subscribe(o.subject(o.id), func(msg *nats.Msg) {
		var echo []byte
		if _, ok := o.active.Load(string(msg.Data)); ok {
			echo = msg.Data
		}
		_ = msg.Respond(echo) // silence means the same as no
	})
	return o, err
}

func (o *owners) close() { _ = o.sub.Unsubscribe() }

func (o *owners) subject(caller string) string { return o.j.Names().Control("owner." + caller) }

// claim returns a new token, which names this caller.
func (o *owners) claim() (token string, disown func()) {
	token = o.id + "/" + events.NewID()
	o.active.Store(token, nil)
	return token, func() { o.active.Delete(token) }
}

func (o *owners) alive(ctx context.Context, token string) bool {
	caller, _, _ := strings.Cut(token, "/")
	if events.ValidateID("caller", caller) != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, ownerTimeout)
	defer cancel()
	reply, err := o.j.Conn().RequestWithContext(ctx, o.subject(caller), []byte(token))
	return err == nil && string(reply.Data) == token
}
