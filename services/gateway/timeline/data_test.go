package timeline_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/explain"
	"github.com/llmbus/llmbus/pkg/llm"
)

type response struct {
	status int
	header http.Header
	body   io.Reader
}

func (w *world) open(path, token string) response {
	w.t.Helper()
	req, err := http.NewRequestWithContext(rig.Context(w.t), http.MethodGet, w.url+path, nil)
	w.Must(err)
	req.Close = true
	req.Header.Set("Authorization", "Bearer "+token)
	resp, err := http.DefaultClient.Do(req)
	w.Must(err)
	w.t.Cleanup(func() { resp.Body.Close() })
	return response{resp.StatusCode, resp.Header, resp.Body}
}

// get reads the first JSON value of a reply, and returns its size.
func (w *world) get(path string, into any) int64 {
	w.t.Helper()
	decoder := json.NewDecoder(w.open("/timeline/sessions"+path, w.token).body)
	w.Must(decoder.Decode(into))
	return decoder.InputOffset()
}

type frame struct {
	Calls           []explain.Call
	From, CallCount int
	Archived        bool
}

func TestOnlyThePageItselfNeedsNoToken(t *testing.T) {
	w := start(t, "secret", mock.Success)
	w.ask("s", bus.Prompt("hi"))
	for path, want := range map[string][2]int{
		"/":                                 {200, 200},
		"/timeline/assets/app.js":           {200, 200},
		"/timeline/sessions":                {401, 200},
		"/timeline/sessions/s":              {401, 200},
		"/timeline/sessions/s/lines":        {401, 200},
		"/timeline/sessions/s/recording":    {401, 200},
		"/timeline/sessions/none":           {401, 404},
		"/timeline/sessions/none/recording": {401, 404},
		"/timeline/sessions/a.b":            {401, 400},
		"/timeline/sessions/s?page=-1":      {401, 400},
		"/timeline/sessions?label=x":        {401, 400},
		"/timeline/sessions?slowerMs=soon":  {401, 400},
	} {
		if got := [2]int{w.open(path, "wrong").status, w.open(path, "secret").status}; got != want {
			t.Errorf("%s with a wrong and the right token: %v, want %v", path, got, want)
		}
	}
	if policy := w.open("/", "").header.Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
		t.Errorf("the page's policy is %q", policy)
	}
}

func TestSessionsComeAPageAtATime(t *testing.T) {
	w := start(t, "")
	var even []string
	for i := range 240 {
		id := fmt.Sprintf("s%03d", i)
		w.write(rig.JournalOf(w.client), id, header(id, events.Labels{"odd": fmt.Sprint(i%2 == 1)}))
		if i%2 == 0 {
			even = slices.Insert(even, 0, id)
		}
	}
	var listed []string
	for after, more := "", true; more; {
		var page struct {
			Sessions []bus.Summary
			More     bool
		}
		if w.get("?label=odd%3Dfalse&withinMs=3600000"+after, &page); len(page.Sessions) > 50 {
			t.Fatalf("a page of %d", len(page.Sessions))
		}
		for _, s := range page.Sessions {
			listed, after = append(listed, s.ID), fmt.Sprintf("&afterCreatedAt=%d&afterId=%s", s.CreatedAt, s.ID)
		}
		more = page.More
	}
	if !slices.Equal(listed, even) {
		t.Errorf("listed %v, want %v", listed, even)
	}
}

func TestALongSessionComesAPageAtATimeAndThenOnlyWhatChanges(t *testing.T) {
	w := start(t, "", slices.Repeat([]mock.Step{mock.Success}, 28)...)
	for i := range 27 {
		w.ask("s", bus.Prompt(fmt.Sprint("prompt ", i)))
	}
	stream := json.NewDecoder(w.open("/timeline/sessions/s?page=1", "").body)
	var f frame
	if w.Must(stream.Decode(&f)); f.From != 25 || f.CallCount != 27 || len(f.Calls) != 2 || f.Calls[0].Input[0].Text != "prompt 25" {
		t.Fatalf("first frame: %+v", f)
	}
	w.ask("s", bus.Prompt("one more"))
	for f.CallCount < 28 || f.Calls[0].State == explain.Running {
		w.Must(stream.Decode(&f))
	}
	if f.From != 27 || len(f.Calls) != 1 || f.Calls[0].Input[0].Text != "one more" {
		t.Errorf("last frame: %+v", f)
	}
	w.stopGateway()
}

func TestWhatIsSentDoesNotGrowWithPromptOrChunks(t *testing.T) {
	const chunks = 20_000
	w := start(t, "", mock.Step{Behaviour: mock.Success.Behaviour, DeltaSize: 2}.WithText(strings.Repeat("ab", chunks)))
	w.ask("s", bus.Prompt(strings.Repeat("0123456789", 200_000)))
	var f frame
	if size := w.get("/s", &f); size > 32<<10 || !f.Calls[0].Input[0].Cut || f.Calls[0].Attempts[0].Chunks != chunks {
		t.Errorf("a frame of %d bytes, for %d chunks", size, f.Calls[0].Attempts[0].Chunks)
	}
	if w.get("/s?open=0", &f); len(f.Calls[0].Attempts[0].Output[0].Text) != 2*chunks {
		t.Errorf("the opened call shows %d bytes of its reply", len(f.Calls[0].Attempts[0].Output[0].Text))
	}

	var page struct {
		Lines []struct {
			Seq  int64
			Text string
		}
		Next int64
	}
	if size := w.get("/s/lines", &page); size > 16<<10 || len(page.Lines) != 5 || page.Next != 0 {
		t.Errorf("without chunks: %d lines in %d bytes", len(page.Lines), size)
	}
	w.get("/s/lines?chunks&from=1001", &page)
	if len(page.Lines) != 200 || page.Next != 1201 || page.Lines[7].Seq != 1008 || !strings.Contains(page.Lines[7].Text, `"seq":1008,`) {
		t.Errorf("from seq 1001: %+v", page)
	}
}

func TestAPrunedSessionIsShownFromItsFile(t *testing.T) {
	w := start(t, "", mock.Say("kept"))
	w.ask("s", bus.Prompt("hi"))
	stream := json.NewDecoder(w.open("/timeline/sessions/s", "").body)
	var f frame
	w.Must(stream.Decode(&f))
	_, err := w.client.Prune(w.ctx, 0)
	w.Must(err)
	for stream.More() {
		w.Must(stream.Decode(&f))
	}
	if w.get("/s", &f); !f.Archived || f.Calls[0].Attempts[0].Output[0] != (explain.Excerpt{From: "assistant", Type: llm.BlockText, Text: "kept"}) {
		t.Errorf("after the prune: %+v", f)
	}
}
