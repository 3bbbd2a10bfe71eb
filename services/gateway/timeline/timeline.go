// Package timeline is the page at the gateway's root: an overview, the list of sessions,
// each one's calls and runs, and the approvals that wait. A decision on one is all that it writes.
package timeline

import (
	"embed"
	"encoding/json"
	"errors"
	"io/fs"
	"mime"
	"net/http"
	"path"
	"time"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/services/gateway"
)

//go:embed assets
var assets embed.FS

// policy lets the page load its own files and nothing else, and has the browser refuse any string as markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

type server struct {
	j         *journal.Journal
	client    *bus.Client
	firstCall string
	pages     *folds[int, *pageFold]
	runs      *folds[string, *runFold]
}

// Mounts returns the page, which is public, and its data, which needs the gateway's token.
// firstCall, if set, is a command that an empty list offers to the administrator.
func Mounts(j *journal.Journal, firstCall string) []gateway.Mount {
	s := server{j, bus.On(j), firstCall, newFolds(j, newPageFold), newFolds(j, newRunFold)}
	mounts := []gateway.Mount{
		{Pattern: "GET /timeline/sessions", Handler: data(s.list), Clients: gateway.Restricted},
		{Pattern: "GET /timeline/sessions/{id}", Handler: s.ofSession(s.session), Clients: gateway.OwnSession},
		{Pattern: "GET /timeline/sessions/{id}/run", Handler: s.ofSession(s.run), Clients: gateway.OwnSession},
		{Pattern: "GET /timeline/sessions/{id}/images/{digest}", Handler: s.ofSession(image), Clients: gateway.OwnSession},
		{Pattern: "POST /timeline/sessions/{id}/decisions", Handler: s.ofSession(s.decide), Clients: gateway.OwnSession},
		{Pattern: "GET /timeline/overview", Handler: data(s.overview), Clients: gateway.Restricted},
		{Pattern: "GET /timeline/budgets", Handler: data(s.budgets), Clients: gateway.Restricted},
		{Pattern: "GET /timeline/approvals", Handler: data(s.approvals), Clients: gateway.Restricted},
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

func (w *reply) send(value any) error { return json.NewEncoder(w).Encode(value) }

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
	case errors.Is(err, bus.ErrNoSession), errors.Is(err, errNoRun), errors.Is(err, errNoImage):
		return http.StatusNotFound
	case errors.Is(err, errNotShown), errors.Is(err, bus.ErrNoToolCall):
		return http.StatusConflict
	case errors.Is(err, errUnsafeImage):
		return http.StatusUnsupportedMediaType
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
