// Package clients tells from a gateway token which team is asking.
package clients

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llmbus/llmbus/internal/secret"
	"github.com/llmbus/llmbus/pkg/events"
)

// recheckInterval is the longest that a token outlives its line in a file.
const recheckInterval = time.Second

// Client is a team. Its name, and not its token, owns its sessions.
type Client struct {
	Name   string
	Labels events.Labels // on each of its calls, whatever the request says
	Routes []string      // that it may name; nil for all

	Token     string
	TokenFile *secret.File // in the place of Token
}

// Table finds clients by their tokens.
type Table struct {
	clients    []Client
	adminToken string

	reading sync.Mutex
	index   atomic.Pointer[index]
}

// index is keyed by digests, so that the time of a lookup tells nothing of a token.
type index struct {
	byDigest map[[sha256.Size]byte]*Client
	readAt   time.Time
	shared   string // the error of a token that two have
}

// NewTable refuses clients that share a token, with each other or with the administrator.
func NewTable(clients []Client, adminToken string) (*Table, error) {
	t := &Table{clients: clients, adminToken: adminToken}
	read := t.read(slog.New(slog.DiscardHandler))
	t.index.Store(read)
	if read.shared != "" {
		return nil, errors.New(read.shared)
	}
	return t, nil
}

// Find returns the client that has a token, or nil. It logs what is wrong with a token file.
func (t *Table) Find(token string, logger *slog.Logger) *Client {
	if token = strings.TrimSpace(token); token == "" {
		return nil
	}
	digest, asked := sha256.Sum256([]byte(token)), time.Now()
	known := t.index.Load()
	if client := known.byDigest[digest]; client != nil && asked.Sub(known.readAt) < recheckInterval {
		return client
	}
	t.reading.Lock()
	defer t.reading.Unlock()
	if known = t.index.Load(); !known.readAt.After(asked) { // one reading serves all who waited for it
		read := t.read(logger)
		if read.shared != "" && read.shared != known.shared {
			logger.Warn("a token admits no client", "error", read.shared)
		}
		t.index.Store(read)
	}
	return t.index.Load().byDigest[digest]
}

// Reserved returns the key of a label that is fixed for another client, unless c's own replaces it. It is empty if there is none.
func (t *Table) Reserved(c Client, labels events.Labels) string {
	for key, value := range labels {
		if _, replaced := c.Labels[key]; replaced {
			continue
		}
		for _, other := range t.clients {
			if fixed, ok := other.Labels[key]; ok && fixed == value {
				return key
			}
		}
	}
	return ""
}

func (t *Table) read(logger *slog.Logger) *index {
	read := &index{byDigest: map[[sha256.Size]byte]*Client{}, readAt: time.Now()}
	holders := map[string]string{strings.TrimSpace(t.adminToken): "LLMBUS_TOKEN"}
	for i := range t.clients {
		client := &t.clients[i]
		for _, token := range client.tokens(logger) {
			digest, holder := sha256.Sum256([]byte(token)), "client "+client.Name
			if other := holders[token]; other != "" && other != holder {
				read.shared = fmt.Sprintf("%s and %s have the same token", other, holder)
				delete(read.byDigest, digest)
				continue
			}
			holders[token], read.byDigest[digest] = holder, client
		}
	}
	return read
}

func (c *Client) tokens(logger *slog.Logger) []string {
	if c.TokenFile == nil {
		return []string{c.Token}
	}
	tokens, err := c.TokenFile.Current()
	if err != nil {
		logger.Warn("a client keeps its old tokens", "client", c.Name, "error", err)
	}
	return tokens
}
