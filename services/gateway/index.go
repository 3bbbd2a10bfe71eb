package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/services/gateway/internal/conversation"
)

const (
	// rememberedFingerprints bounds each cache of a sessionCache.
	rememberedFingerprints = 1 << 15
	// maxTwins bounds the sessions that are remembered for one conversation: clients under test all say the same.
	maxTwins = 64

	noteTimeout = 5 * time.Second
	// notePause is how long a bucket that cannot be opened, for want of permission say, is left alone.
	notePause = time.Minute
	// rewriteInterval is the least time between two writes of one note.
	rewriteInterval = 250 * time.Millisecond
	// maxUnwritten bounds the notes that are on their way.
	maxUnwritten = 4096
)

// sessionCache is what this gateway has seen of conversations. It only saves reads.
type sessionCache struct {
	mu       sync.Mutex
	answered *simplelru.LRU[conversation.Fingerprint, []string] // the sessions of an exchange, newest last
	opened   *simplelru.LRU[conversation.Fingerprint, struct{}] // requests whose derived session id is in use
}

func newSessionCache() *sessionCache {
	c := &sessionCache{}
	// Only a size below 1 is an error.
	c.answered, _ = simplelru.NewLRU[conversation.Fingerprint, []string](rememberedFingerprints, nil)
	c.opened, _ = simplelru.NewLRU[conversation.Fingerprint, struct{}](rememberedFingerprints, nil)
	return c
}

func (c *sessionCache) add(answered conversation.Fingerprint, session string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	sessions, _ := c.answered.Get(answered)
	if !slices.Contains(sessions, session) {
		c.answered.Add(answered, append(sessions[max(len(sessions)+1-maxTwins, 0):], session))
	}
}

// latest returns the last of the exchanges that is known, and its session. Where
// several sessions have that exchange, each is given out once, so that each is continued.
func (c *sessionCache) latest(exchanges []conversation.Exchange) (conversation.Exchange, string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, x := range slices.Backward(exchanges) {
		if sessions, known := c.answered.Get(x.Answered); known {
			last := len(sessions) - 1
			c.answered.Add(x.Answered, sessions[:max(last, 1)])
			return x, sessions[last]
		}
	}
	return conversation.Exchange{}, ""
}

// open reports whether this is the first time that the request starts a session.
func (c *sessionCache) open(request conversation.Fingerprint) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	seen := c.opened.Contains(request)
	c.opened.Add(request, struct{}{})
	return !seen
}

// notes is a bucket that maps fingerprints to the ids of sessions, where those cannot be derived. It holds no content.
type notes struct {
	opening  sync.Mutex
	bucket   jetstream.KeyValue
	failedAt time.Time

	mu        sync.Mutex
	unwritten map[conversation.Fingerprint]string // an entry lasts as long as its writer
}

// noteBucket returns nil while the bucket cannot be used. Calls go on without it, in more sessions.
func (g *gateway) noteBucket(ctx context.Context) jetstream.KeyValue {
	n := &g.notes
	n.opening.Lock()
	defer n.opening.Unlock()
	if n.bucket != nil || time.Since(n.failedAt) < notePause {
		return n.bucket
	}
	name := g.j.Names().Replies()
	bucket, err := g.j.Conn().JS.KeyValue(ctx, name)
	if err != nil {
		n.failedAt = time.Now()
		g.logger.Warn("some conversations will not find their sessions", "bucket", name, "error", err)
		return nil
	}
	n.bucket = bucket
	return bucket
}

// readNote returns "" if there is no such note.
func (g *gateway) readNote(key conversation.Fingerprint) (session string, err error) {
	ctx, cancel := context.WithTimeout(g.life, noteTimeout)
	defer cancel()
	bucket := g.noteBucket(ctx)
	if bucket == nil {
		return "", nil
	}
	err = g.j.Conn().RetryRequest(ctx, func(ctx context.Context) error {
		entry, err := bucket.Get(ctx, key.String())
		if err == nil {
			session = string(entry.Value())
		}
		return err
	})
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return "", nil
	}
	return session, err
}

// claimNote writes a note unless there is one, and returns what it then says. That is "" if none can be written.
func (g *gateway) claimNote(key conversation.Fingerprint, session string) (string, error) {
	ctx, cancel := context.WithTimeout(g.life, noteTimeout)
	defer cancel()
	bucket := g.noteBucket(ctx)
	if bucket == nil {
		return "", nil
	}
	_, refused := bucket.Create(ctx, key.String(), []byte(session))
	if refused == nil {
		return session, nil
	}
	delays := backoff.Exponential{First: time.Millisecond, Max: 100 * time.Millisecond}
	for {
		noted, err := g.readNote(key)
		if noted != "" || err != nil || !errors.Is(refused, jetstream.ErrKeyExists) {
			return noted, err
		}
		if delays.Wait(ctx) != nil { // it was a stale read
			return "", fmt.Errorf("read a note in %s: %w", bucket.Bucket(), refused)
		}
	}
}

func (g *gateway) writeNote(key conversation.Fingerprint, session string) {
	ctx, cancel := context.WithTimeout(g.life, noteTimeout)
	defer cancel()
	if bucket := g.noteBucket(ctx); bucket != nil {
		if _, err := bucket.PutString(ctx, key.String(), session); err != nil {
			g.logger.Warn("another gateway may not find this conversation's session", "session", session, "error", err)
		}
	}
}

// writeNoteLater does not wait. A flood of equal calls costs one write in each rewriteInterval.
func (g *gateway) writeNoteLater(key conversation.Fingerprint, session string) {
	n := &g.notes
	n.mu.Lock()
	defer n.mu.Unlock()
	_, hasWriter := n.unwritten[key]
	if !hasWriter && len(n.unwritten) >= maxUnwritten {
		return
	}
	n.unwritten[key] = session
	if hasWriter {
		return
	}
	g.running.Go(func() {
		for next := session; next != ""; next = n.newer(key, next) {
			g.writeNote(key, next)
			_ = backoff.Sleep(g.draining, rewriteInterval) // a gateway that is stopping writes at once
		}
	})
}

// newer returns what a note should say if that has changed since it was written. Otherwise its writer is done.
func (n *notes) newer(key conversation.Fingerprint, written string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.unwritten[key] == written {
		delete(n.unwritten, key)
	}
	return n.unwritten[key]
}
