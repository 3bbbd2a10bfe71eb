package timeline_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/content"
	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/explain"
	"github.com/llmbus/llmbus/pkg/llm"
)

type response struct {
	status int
	header http.Header
	body   string
}

// request asks the guarded gateway. headers are names and values by turns.
func (w *world) request(method, path, token, body string, headers ...string) response {
	w.t.Helper()
	req, err := http.NewRequestWithContext(w.ctx, method, w.guarded+path, strings.NewReader(body))
	w.Must(err)
	req.Close = true
	req.Header.Set("Authorization", "Bearer "+token)
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := http.DefaultClient.Do(req)
	w.Must(err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	w.Must(err)
	return response{resp.StatusCode, resp.Header, string(text)}
}

func (w *world) open(path, token string) response { return w.request(http.MethodGet, path, token, "") }

// get reads the JSON at a path under the sessions, and returns its size.
func (w *world) get(path string, into any) int {
	w.t.Helper()
	body := w.open("/timeline/sessions"+path, adminToken).body
	w.Must(json.Unmarshal([]byte(body), into))
	return len(body)
}

type frame struct {
	Calls           []explain.Call
	From, CallCount int
	TotalMs         int
	Archived        bool
}

func (w *world) frame(path string) (f frame) {
	w.t.Helper()
	w.get(path, &f)
	return f
}

func TestData(t *testing.T) {
	w := start(t)
	for _, c := range []struct {
		name string
		run  func(*world)
	}{
		{"a pruned or replaced session is read anew", prunedSession},
		{"only the page itself needs no token", statuses},
		{"sessions come a page at a time", listPages},
		{"a long session comes a page at a time, and then only what changes", sessionPages},
		{"what is sent does not grow with prompt or chunks", boundedFrames},
		{"a client sees and decides only its own", clientsOwn},
	} {
		t.Run(c.name, func(t *testing.T) { c.run(w.in(t)) })
	}
}

func statuses(w *world) {
	w.talk("s", 1)
	for path, want := range map[string][2]int{
		"/":                                 {200, 200},
		"/timeline/assets/app.js":           {200, 200},
		"/timeline/overview":                {401, 200},
		"/timeline/overview?by=calls":       {401, 400},
		"/timeline/budgets":                 {401, 200},
		"/timeline/approvals":               {401, 200},
		"/timeline/sessions":                {401, 200},
		"/timeline/sessions/s":              {401, 200},
		"/timeline/sessions/s/lines":        {401, 200},
		"/timeline/sessions/s/recording":    {401, 200},
		"/timeline/sessions/s/run":          {401, 404},
		"/timeline/sessions/s/images/0":     {401, 404},
		"/timeline/sessions/none":           {401, 404},
		"/timeline/sessions/none/recording": {401, 404},
		"/timeline/sessions/a.b":            {401, 400},
		"/timeline/sessions/s?page=-1":      {401, 400},
		"/timeline/sessions?label=x":        {401, 400},
		"/timeline/sessions?slowerMs=soon":  {401, 400},
	} {
		if got := [2]int{w.open(path, "wrong").status, w.open(path, adminToken).status}; got != want {
			w.t.Errorf("%s with a wrong and the right token: %v, want %v", path, got, want)
		}
	}
	if policy := w.open("/", "").header.Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") || !strings.Contains(policy, "frame-ancestors 'none'") || strings.Contains(policy, "unsafe") {
		w.t.Errorf("the page's policy is %q", policy)
	}
}

func listPages(w *world) {
	var even []string
	for i := range 240 {
		id := fmt.Sprintf("s%03d", i)
		w.write(id, header(id, events.Labels{"odd": fmt.Sprint(i%2 == 1), "list": "a,b"}))
		if i%2 == 0 {
			even = slices.Insert(even, 0, id)
		}
	}
	var listed []string
	for after, more := (control.Cursor{}), true; more; more = after.ID != "" {
		var page struct {
			Sessions []bus.Summary
			Next     control.Cursor
		}
		if w.get(fmt.Sprintf("?label=list=a,b,odd=false&withinMs=3600000&afterCreatedAt=%d&afterId=%s", after.CreatedAt, after.ID), &page); len(page.Sessions) > 50 {
			w.t.Fatalf("a page of %d", len(page.Sessions))
		}
		for _, s := range page.Sessions {
			listed = append(listed, s.ID)
		}
		after = page.Next
	}
	if !slices.Equal(listed, even) {
		w.t.Errorf("listed %v, want %v", listed, even)
	}
}

func sessionPages(w *world) {
	w.talk("long", 27)
	if f := w.frame("/long?page=1"); f.From != 25 || f.CallCount != 27 || len(f.Calls) != 2 || f.Calls[0].Input[0].Text != "prompt 26" {
		w.t.Fatalf("the second page: %+v", f)
	}
	w.talk("long", 1)
	if f := w.frame("/long?page=1&from=27"); f.From != 27 || f.CallCount != 28 || len(f.Calls) != 1 || f.Calls[0].Input[0].Text != "prompt 1" {
		w.t.Errorf("what is new: %+v", f)
	}
}

func boundedFrames(w *world) {
	const chunks = 20_000
	w.script(mock.Step{Behaviour: mock.Success.Behaviour, DeltaSize: 2}.WithText(strings.Repeat("ab", chunks)))
	w.ask("big", bus.Prompt(strings.Repeat("0123456789", 200_000)))
	var f frame
	if size := w.get("/big", &f); size > 32<<10 || !f.Calls[0].Input[0].Cut || f.Calls[0].Attempts[0].Chunks != chunks {
		w.t.Errorf("a frame of %d bytes, for %d chunks", size, f.Calls[0].Attempts[0].Chunks)
	}
	if text := w.frame("/big?open=0").Calls[0].Attempts[0].Output[0].Text; len(text) != 2*chunks {
		w.t.Errorf("the opened call shows %d bytes of its reply", len(text))
	}

	var page struct {
		Lines []struct {
			Seq  int64
			Text string
		}
		Next int64
	}
	if size := w.get("/big/lines", &page); size > 16<<10 || len(page.Lines) != 5 || page.Next != 0 {
		w.t.Errorf("without chunks: %d lines in %d bytes", len(page.Lines), size)
	}
	w.get("/big/lines?chunks&from=1001", &page)
	if len(page.Lines) != 200 || page.Next != 1201 || page.Lines[7].Seq != 1008 || !strings.Contains(page.Lines[7].Text, `"seq":1008,`) {
		w.t.Errorf("from seq 1001: %+v", page)
	}
}

func prunedSession(w *world) {
	w.talk("old", 2)
	w.frame("/old")
	_, err := w.session("old", nil).Delete(w.ctx)
	w.Must(err)
	w.script(mock.Say("kept"))
	w.ask("old", bus.Prompt("hi"))
	if f := w.frame("/old"); f.CallCount != 1 {
		w.t.Errorf("another session with the same id: %+v", f)
	}
	_, err = w.client.Prune(w.ctx, 0)
	w.Must(err)
	if f := w.frame("/old"); !f.Archived || f.Calls[0].Attempts[0].Output[0] != (explain.Excerpt{From: "assistant", Type: llm.BlockText, Text: "kept"}) {
		w.t.Errorf("after the prune: %+v", f)
	}
}

func clientsOwn(w *world) {
	photo := llm.Image("image/png", picture())
	w.own("red", "of-red")
	w.script(mock.Success, mock.CallTool("refund", `{"order":7}`), mock.Success)
	w.ask("of-red", bus.Request{Messages: []llm.Message{llm.User(llm.Text("a red secret"), photo)}, Labels: events.Labels{"about": "of-red"}})
	answered := w.run(refunds(), "of-red", "Refund it.")
	var list struct{ Approvals []struct{ Digest string } }
	for ; len(list.Approvals) == 0; w.Must(backoff.Sleep(w.ctx, 10*time.Millisecond)) {
		w.Must(json.Unmarshal([]byte(w.open("/timeline/approvals", "red").body), &list))
	}
	for _, path := range []string{"sessions", "sessions?grep=red+secret", "approvals", "overview?by=label:about"} {
		if red, blue := w.open("/timeline/"+path, "red"), w.open("/timeline/"+path, "blue"); !strings.Contains(red.body, "of-red") || blue.status != 200 || strings.Contains(blue.body, "of-red") {
			w.t.Errorf("%s gives its owner %s, and another %d %s", path, red.body, blue.status, blue.body)
		}
	}
	const session = "/timeline/sessions/of-red"
	for _, path := range []string{"", "/run", "/lines", "/recording", "/images/" + content.Digest(photo)} {
		if red, blue := w.open(session+path, "red").status, w.open(session+path, "blue").status; red != 200 || blue != 404 {
			w.t.Errorf("%q gives its owner %d, and another %d", path, red, blue)
		}
	}

	approve := fmt.Sprintf(`{"digest":%q,"approved":true,"name":"administrator"}`, list.Approvals[0].Digest)
	decide := func(token, body string, headers ...string) int {
		return w.request(http.MethodPost, session+"/decisions", token, body, append([]string{"Content-Type", "application/json"}, headers...)...).status
	}
	for name, c := range map[string]struct{ got, want int }{
		"no token":       {decide("", approve), 401},
		"another client": {decide("blue", approve), 404},
		"another origin": {decide("red", approve, "Origin", "http://localhost:1"), 403},
		"another site":   {decide("red", approve, "Sec-Fetch-Site", "same-site"), 403},
		"a form":         {decide("red", approve, "Content-Type", "text/plain"), 400},
		"no verdict":     {decide("red", strings.Replace(approve, `"approved":true,`, "", 1)), 400},
		"another call":   {decide("red", `{"digest":"0","approved":true}`), 409},
	} {
		if c.got != c.want {
			w.t.Errorf("%s: %d, want %d", name, c.got, c.want)
		}
	}
	if first, again := decide("red", approve), decide("red", approve); first != 200 || again != 409 {
		w.t.Fatalf("its owner gets %d, and then %d", first, again)
	}
	answered()
	if d := w.decisionIn("of-red"); !d.Approved || d.By != "client red (administrator)" {
		w.t.Errorf("the log has %+v", d)
	}
}
