package timeline_test

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

// Starting a browser is what takes the time, so the cases share one, and one bus. Each makes its own sessions.
func TestPage(t *testing.T) {
	w := start(t)
	shared := browse(t)
	// In these the gateway has several things going on at once. With -short, as for the race detector, only they run.
	concurrent := []string{"search", "a run", "approvals", "a live call", "download", "seven windows"}
	for _, c := range []struct {
		name string
		run  func(*world, *tab)
	}{
		{"the empty page", emptyPage},
		{"a slow turn", slowTurn},
		{"the list agrees with the session", listAgrees},
		{"the overview", overview},
		{"filters", filters},
		{"search", search},
		{"a run", runTree},
		{"approvals", approvals},
		{"tool results name their calls", toolResults},
		{"images and other blocks", otherBlocks},
		{"a live call", liveCall},
		{"long replies", longReplies},
		{"direction", direction},
		{"a call's address", callAddress},
		{"going back", goingBack},
		{"download", download},
		{"outages", outages},
		{"seven windows", sevenWindows},
		{"token", token},
		{"text stays text", textStaysText},
	} {
		t.Run(c.name, func(t *testing.T) {
			if testing.Short() && !slices.Contains(concurrent, c.name) {
				t.Skip("only tests the page")
			}
			defer shared.visit("about:blank")
			c.run(w.in(t), &tab{t, shared.ctx})
		})
	}
}

func emptyPage(w *world, p *tab) {
	p.visit(w.url)
	p.shows(".empty code", "llmbus call --data /srv/llmbus")
	p.inEveryLook("empty")
	p.visit(w.url + "/#/s/100%")
	p.shows("#notice", `"100%"`)
}

func download(w *world, p *tab) {
	w.talk("saved", 1)
	dir := w.t.TempDir()
	_, err := chromedp.CallBrowser(p.ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: browser.SetDownloadBehaviorBehaviorAllow, DownloadPath: dir})
	p.must(err)
	p.visit(w.url + "/#/s/saved")
	p.click("#download span") // the word "recording"
	var recording bytes.Buffer
	w.Must(w.session("saved", nil).Export(w.ctx, &recording))
	for ; ; w.Must(backoff.Sleep(w.ctx, 20*time.Millisecond)) {
		if saved, _ := os.ReadFile(filepath.Join(dir, "saved.jsonl")); bytes.Equal(saved, recording.Bytes()) {
			return
		}
	}
}

// link is a proxy before the gateway, which can be made to fail the requests whose address has some text.
type link struct {
	url   string
	fault atomic.Pointer[fault]
}

type fault struct {
	on  string
	act func(*http.Request)
}

func (w *world) link() *link {
	gateway, err := url.Parse(w.url)
	w.Must(err)
	l, proxy := &link{}, httputil.NewSingleHostReverseProxy(gateway)
	proxy.Transport = &http.Transport{DisableKeepAlives: true}
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) {} // the page has left
	server := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if f := l.fault.Load(); f != nil && strings.Contains(r.RequestURI, f.on) {
			f.act(r)
		}
		proxy.ServeHTTP(rw, r)
	}))
	w.t.Cleanup(server.Close)
	l.url = server.URL
	return l
}

func hangUp(*http.Request) { panic(http.ErrAbortHandler) }

func outages(w *world, p *tab) {
	w.talk("outage", 8)
	l := w.link()
	p.visit(l.url + "/#/s/outage?call=7")
	p.await(`scrollY > 700`)
	l.fault.Store(&fault{"/", hangUp})
	p.await(`onScreen($("#notice")) && $("#notice").textContent.includes("cannot be reached") && $$(".call").length === 8 && scrollY > 700`)
	l.fault.Store(nil)
	p.await(`$("#notice").hidden`)

	frozen := make(chan struct{})
	l.fault.Store(&fault{"/", func(r *http.Request) {
		select {
		case <-frozen:
		case <-r.Context().Done():
		}
	}})
	p.await(`onScreen($("#notice")) && $("#notice").textContent.includes("not answering")`)
	close(frozen)
	p.await(`$("#notice").hidden`)

	l.fault.Store(&fault{"/recording", hangUp})
	p.click("#download")
	p.shows("#mishap", "Download recording failed")
	p.await(`$("#mishap").hidden && $("#notice").hidden`)
}

// A browser has six connections to a host, for all its windows.
func sevenWindows(w *world, p *tab) {
	w.talk("popular", 1)
	windows := []*tab{p}
	p.visit(w.url + "/#/s/popular")
	for range 6 {
		windows = append(windows, p.window(w.url+"/#/s/popular"))
	}
	w.talk("popular", 1)
	for _, window := range windows {
		window.await(`!document.hidden && $$(".call").length === 2`)
	}
}

func token(w *world, p *tab) {
	w.talk("private", 1)
	p.visit(w.guarded)
	p.await(`document.activeElement.name === "token" && !document.body.innerText.includes("private")`)
	p.press("wrong\r")
	p.shows("#notice", "did not accept")
	p.inEveryLook("token")
	p.press(adminToken + "\r")
	p.shows(".sessions", "private")
	// press would type the character even though the page has claimed the key.
	_, err := chromedp.Call(p.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: "/", Text: "/"})
	p.must(err)
	p.press("private\r")
	p.shows(".call", "prompt 1")
}

func textStaysText(w *world, p *tab) {
	const markup = `<img src=x onerror="window.ran=1"><b>bold</b>`
	id := strings.Repeat("x", events.MaxIDLength)
	w.provider.Script(markup, mock.CallTool(markup, markup))
	w.script(mock.AuthError.WithText(markup))
	req := bus.Prompt(markup + strings.Repeat("W", 20_000))
	req.Model, req.System, req.Labels = markup, markup, events.Labels{markup: "call"}
	_, err := w.session(id, events.Labels{markup: markup}).Ask(w.ctx, req)
	w.Must(err)
	_, _ = w.session(id, nil).Ask(w.ctx, bus.Prompt(markup))
	inert := func(view string, selectors ...string) {
		w.t.Helper()
		for _, selector := range selectors {
			p.shows(selector, markup[:10])
		}
		p.await(`!window.ran && $$("main img, main b").length === 0`)
		p.inEveryLook("hostile-" + view)
	}
	p.visit(w.url + "/#/?grep=" + url.QueryEscape(markup))
	inert("search", ".sessions .tag", "mark")
	p.click(".sessions a")
	inert("calls", ".summary", ".call header", ".text", ".block h3", ".note", ".abandoned")
	p.click("#raw")
	inert("raw", ".lines")
}
