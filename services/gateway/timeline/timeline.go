// Package timeline is the page at the gateway's root: the list of sessions, and
// each one's conversation beside its waterfall. It only reads.
package timeline

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"mime"
	"net/http"
	"path"
	"strconv"
	"time"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/services/gateway"
)

//go:embed assets
var assets embed.FS

// policy lets the page load its own files and nothing else, and has the browser refuse any string as markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

var errBadQuery = errors.New("bad query")

type server struct {
	j      *journal.Journal
	client *bus.Client
	// serving ends the live streams, so that an open page does not hold up a shutdown.
	serving context.Context
}

// Mounts returns the page, which is public, and its data, which needs the gateway's token. Live updates end with ctx.
func Mounts(ctx context.Context, j *journal.Journal) []gateway.Mount {
	s := server{j, bus.On(j), ctx}
	mounts := []gateway.Mount{
		{Pattern: "GET /timeline/sessions", Handler: data(s.list), Clients: gateway.Restricted},
		{Pattern: "GET /timeline/sessions/{id}", Handler: s.ofSession(s.follow), Clients: gateway.OwnSession},
		{Pattern: "GET /timeline/sessions/{id}/lines", Handler: s.ofSession(lines), Clients: gateway.OwnSession},
		{Pattern: "GET /timeline/sessions/{id}/recording", Handler: s.ofSession(recording), Clients: gateway.OwnSession},
	}
	files, _ := fs.Glob(assets, "assets/*") // the pattern is sound
	for _, name := range files {
		pattern := "GET /timeline/" + name
		if path.Base(name) == "index.html" {
			pattern = "GET /{$}"
		}
		mounts = append(mounts, gateway.Mount{Pattern: pattern, Handler: asset(name), Public: true})
	}
	return mounts
}

func asset(name string) http.HandlerFunc {
	contentType := mime.TypeByExtension(path.Ext(name))
	content, _ := assets.ReadFile(name) // it has just been listed
	return func(w http.ResponseWriter, _ *http.Request) {
		h := w.Header()
		h.Set("Content-Type", contentType)
		h.Set("Content-Security-Policy", policy)
		h.Set("Referrer-Policy", "no-referrer")
		h.Set("Cache-Control", "no-cache")
		_, _ = w.Write(content) // the browser has left
	}
}

// reply is a response to a client that may be slow, and must not hold a handler for ever.
type reply struct {
	http.ResponseWriter
	begun bool
}

func (w *reply) Write(p []byte) (int, error) {
	w.begun = true
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(gateway.DefaultSlowClient)) // then the write fails too
	return w.ResponseWriter.Write(p)
}

// send writes one line of JSON, at once.
func (w *reply) send(value any) error {
	if err := json.NewEncoder(w).Encode(value); err != nil {
		return err
	}
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// data words a handler's error as the gateway's own are worded.
func data(handle func(*reply, *http.Request) error) http.HandlerFunc {
	return func(rw http.ResponseWriter, r *http.Request) {
		w := &reply{ResponseWriter: rw}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		err := handle(w, r)
		if err == nil {
			return
		}
		if w.begun {
			panic(http.ErrAbortHandler) // a clean end would pass a part off as the whole
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Del("Content-Disposition")
		w.WriteHeader(statusOf(err))
		_ = w.send(map[string]any{"error": map[string]string{"message": err.Error()}}) // the browser has left
	}
}

func statusOf(err error) int {
	switch {
	case errors.Is(err, errBadQuery), errors.Is(err, bus.ErrInvalid):
		return http.StatusBadRequest
	case errors.Is(err, bus.ErrNoSession):
		return http.StatusNotFound
	default:
		return http.StatusServiceUnavailable
	}
}

func (s server) ofSession(handle func(*reply, *http.Request, *bus.Session) error) http.HandlerFunc {
	return data(func(w *reply, r *http.Request) error {
		session, err := s.client.Session(r.PathValue("id"), nil)
		if err != nil {
			return err
		}
		return handle(w, r, session)
	})
}

// number reads a parameter that is a whole number from 0, or is absent.
func number(r *http.Request, name string, absent int64) (int64, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return absent, nil
	}
	n, err := strconv.ParseUint(text, 10, 53) // what the page's script can count to
	if err != nil {
		return 0, fmt.Errorf("%w: %s is %.40q: want a whole number", errBadQuery, name, text)
	}
	return int64(n), nil
}
