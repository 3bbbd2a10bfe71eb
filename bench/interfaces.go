package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

// timeCalls makes one call through each interface that users have.
func timeCalls(w *stopwatch) error {
	post := func(url string, stream bool) func() (string, error) {
		return func() (string, error) {
			return fetch(w.ctx, url, fmt.Sprintf(`{"model":%q,"stream":%v,"max_tokens":99999,"messages":[{"role":"user","content":"%s"}]}`, w.model(), stream, w.text()))
		}
	}
	w.time("the provider itself", post(w.lab.provider.baseURL()+"/chat/completions", true), w.whole)
	w.time("pkg/bus", func() (string, error) { return stream(w.ctx, w.client.NewSession(nil), w.model(), w.text()) }, w.whole)
	for _, path := range []string{"/chat/completions", "/messages"} {
		w.time("POST /v1"+path+", streamed", post(w.server.baseURL()+path, true), w.whole)
		w.time("POST /v1"+path, post(w.server.baseURL()+path, false), w.whole)
	}
	w.time("NATS request", func() (string, error) {
		return w.request("call", fmt.Sprintf(`{"model":%q,"prompt":"%s"}`, w.model(), w.text()))
	}, w.whole)
	for _, where := range []struct{ what, data string }{{"llmbus call", w.server.data}, {"llmbus call, with no serve", filepath.Join(w.lab.dir, "unserved")}} {
		w.time(where.what, func() (string, error) {
			ran, err := w.lab.llmbus(w.ctx, w.text(), "call", "--data", where.data, "--config", w.lab.config, "--model", w.model(), "-")
			return ran.stdout, err
		}, w.whole)
	}
	return nil
}

// timeDialects includes the mock's own time, a flush for each event.
func timeDialects(w *stopwatch) error {
	w.mock.Script(w.model(), mock.Step{Behaviour: mock.Success.Behaviour, Text: strings.Repeat(string(stampMark)+"word", w.tokens), DeltaSize: 5})
	for _, dialect := range dialects {
		w.time("pkg/bus to the mock as "+dialect, func() (string, error) {
			req := bus.Prompt(w.text())
			req.Route, req.Model = dialect, w.model()
			outcome, err := w.client.NewSession(nil).Ask(w.ctx, req)
			return outcome.Text(), err
		}, w.whole)
	}
	return nil
}

// timeReads looks at a session of one call.
func timeReads(w *stopwatch) error {
	session := w.client.NewSession(nil)
	if err := follow(w.ctx, session, w.model(), w.text()); err != nil {
		return err
	}
	id, wholeLog := session.ID(), has(w.tokens, `"text-delta"`)
	w.timeCommand("llmbus export", wholeLog, "export", id)
	w.timeCommand("llmbus verify", has(1, ", 1 call,"), "verify", id)
	w.timeCommand("llmbus explain", has(1, " "+humanize.Comma(int64(w.tokens))+" chunks"), "explain", id)
	w.timeCommand("llmbus replay", w.server.replayed(w.ctx, w.tokens), "replay", "--json", id)
	w.timeCommand("llmbus fork", func(id string) error {
		texts, err := w.history(strings.TrimSpace(id))
		return errors.Join(err, w.whole(texts))
	}, "fork", id)
	w.time("fork, and llmbus delete of the child", func() (string, error) {
		child := events.NewID()
		if _, err := session.Fork(w.ctx, bus.ForkOptions{ID: child}); err != nil {
			return "", err
		}
		return w.llmbus("", "delete", child)
	}, has(1, "deleted"))
	w.timeGet("the page's session", "/timeline/sessions/"+id, has(1, `"callCount":1,`))
	w.timeGet("the page's download", "/timeline/sessions/"+id+"/recording", wholeLog)
	return nil
}

// history returns a session's messages as JSON.
func (w *stopwatch) history(id string) (string, error) {
	session, err := w.client.Session(id, nil)
	if err != nil {
		return "", err
	}
	messages, err := session.History(w.ctx)
	encoded, encodeErr := json.Marshal(messages)
	return string(encoded), errors.Join(err, encodeErr)
}
