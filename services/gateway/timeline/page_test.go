package timeline_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

const forecast = "Lisbon is sunny and 21 °C this afternoon, with a light wind from the north. Leave the umbrella at home, but take a jacket for the evening."

// Starting a browser is what takes the time, so the cases share one.
func TestPage(t *testing.T) {
	shared := browse(t)
	for name, run := range map[string]func(*testing.T, *tab){
		"a slow turn": slowTurn, "live": live, "text stays text": textStaysText, "token": token, "pages and forks": pagesAndForks,
	} {
		t.Run(name, func(t *testing.T) {
			run(t, &tab{t, shared.ctx})
			shared.visit("about:blank")
		})
	}
}

func slowTurn(t *testing.T, p *tab) {
	w := start(t, "", mock.AuthError, mock.Success,
		mock.RateLimit.WithDelay(120*time.Millisecond), mock.PartialDisconnect.WithText(forecast).WithDelay(250*time.Millisecond).WithPace(20*time.Millisecond),
		mock.SlowSuccess.WithText(forecast).WithDelay(450*time.Millisecond),
		mock.ReasonThenCallTool("get_weather", `{"city":"Porto"}`).WithDelay(100*time.Millisecond), mock.Say("Porto has rain."))
	p.visit(w.url)
	p.shows(".empty", "No sessions yet")
	_, _ = w.session("refused", nil).Ask(w.ctx, bus.Prompt("hi"))
	w.ask("quick", bus.Prompt("hi"))
	_, err := w.session("trip", events.Labels{"team": "travel"}).Ask(w.ctx, bus.Prompt("Do I need an umbrella in Lisbon today?"))
	w.Must(err)
	p.await(`$$("tbody a").map(a => a.text).join() === "trip,quick,refused" && $("tbody .badge").textContent === "succeeded"`)
	p.inEveryLook("sessions")

	p.await(`($("[name=retried]").focus(), true)`)
	p.press(" ")
	p.await(`$$("tbody a").map(a => a.text).join() === "trip"`)
	p.press("j\r")
	p.shows("#view h1", "waiting on 2 retries (RATE_LIMIT, TRANSPORT)")
	p.shows(".waterfall", "set by Retry-After")
	p.shows(".waterfall", w.provider.Requests()[2].ID)
	p.await(fmt.Sprintf(`$(".abandoned .text").textContent === %q && getComputedStyle($(".abandoned .text")).textDecorationLine === "line-through"`, w.provider.Requests()[3].Text))
	p.shows(".reply:not(.abandoned)", forecast)
	p.await(`$$(".pace [data-kind=streaming]").length > 0 && $$(".pace [data-kind=failed]").length > 0`)
	// Each bar begins where the one above ends, give or take the least width of a bar.
	p.await(`$$(".waterfall i").map(i => i.getBoundingClientRect()).every((bar, i, all) => i === 0 || Math.abs(bar.left - all[i - 1].right) < 4)`)
	p.inEveryLook("session")

	asked := w.ask("trip", bus.Prompt("And in Porto?")).Message.ToolCalls()[0]
	w.ask("trip", bus.Request{Messages: []llm.Message{llm.ToolResult(asked.ID, llm.Text(`{"sky":"rain"}`))}})
	p.shows(".gap", "in tools: get_weather")
	p.shows(".reply:not(.live)", "Porto has rain.")
	p.inEveryLook("tools")
	p.activate("#slowest")
	p.await(`document.activeElement.id === "call-0"`)

	p.activate("#raw")
	p.shows(".lines", `"type":"llm/retry-started"`)
	p.inEveryLook("raw")
	p.activate("#chunks")
	p.shows(".lines", `"type":"text-delta"`)
}

func live(t *testing.T, p *tab) {
	gate := make(chan struct{})
	w := start(t, "", mock.Say("First words, then the rest.").WithGate(gate), mock.RateLimit.WithRetryAfter(time.Minute))
	p.visit(w.url + "/#/s/live")
	p.shows("#notice", "no such session")
	call, err := w.session("live", nil).Send(w.ctx, bus.Prompt("Go on."))
	w.Must(err)
	p.await(`$(".live .text").textContent.trim() === "First" && $("#notice").hidden`)
	p.await(`($("#download").focus(), true)`)
	close(gate)
	p.shows(".reply:not(.live)", "then the rest.")
	p.await(`document.activeElement.id === "download"`)
	_, err = call.Wait(w.ctx)
	w.Must(err)

	w.stopGateway()
	p.shows("#notice", "cannot be reached")
	w.serve(strings.TrimPrefix(w.url, "http://"))
	call, err = w.session("live", nil).Send(w.ctx, bus.Prompt("Again."))
	w.Must(err)
	p.await(`(window.left = Number($(".countdown").textContent.match(/in (\d+) s/)[1])) <= 61`)
	p.await(`$(".countdown").textContent.match(/in (\d+) s/)[1] < window.left && $$(".call").length === 2`)
	p.inEveryLook("waiting")
	w.Must(call.Cancel(w.ctx))
	p.await(`!$(".countdown") && $$(".badge").at(-1).textContent === "cancelled"`)
}

func pagesAndForks(t *testing.T, p *tab) {
	w := start(t, "", slices.Repeat([]mock.Step{mock.Success}, 28)...)
	for i := range 27 {
		w.ask("long", bus.Prompt(fmt.Sprint("prompt ", i+1)))
	}
	fork, err := w.session("long", nil).Fork(w.ctx, bus.ForkOptions{})
	w.Must(err)
	w.ask(fork.ID(), bus.Prompt("the fork's own"))
	for i := range 50 {
		id := fmt.Sprint("z", i) // these sort as newer even within one millisecond
		w.write(rig.JournalOf(w.client), id, header(id, nil))
	}
	p.visit(w.url)
	p.await(`$$("tbody tr").length === 50`)
	p.press("jj")
	p.await(`(window.chosen = document.activeElement) === $$("tbody a")[1]`)
	w.write(rig.JournalOf(w.client), "zz", header("zz", nil))
	p.await(`$("tbody a").text === "zz" && $$("tbody a")[2] === window.chosen && document.activeElement === window.chosen`)
	p.activate("#older")
	p.await(`$$("tbody tr").length === 3 && !$("#older")`)
	p.activate("#session-" + fork.ID() + " a")
	p.shows(".overview", "not counted (calls: 27)")
	p.await(`$$(".call").length === 1`)
	p.activate(".overview a.id")
	p.shows(".pager", "Calls 1 to 25 of 27")
	p.activate("#latest")
	p.await(`$$(".call [data-from=user] .text").map(e => e.textContent).join() === "prompt 26,prompt 27"`)
}

func textStaysText(t *testing.T, p *tab) {
	const markup = `<img src=x onerror="window.ran=1"><b>bold</b>`
	long := markup + strings.Repeat("W", 20_000)
	w := start(t, "", mock.CallTool(markup, markup), mock.AuthError.WithText(markup))
	req := bus.Prompt(long + " the end")
	req.Model, req.System = markup, markup
	_, err := w.session(strings.Repeat("x", events.MaxIDLength), events.Labels{markup: markup}).Ask(w.ctx, req)
	w.Must(err)
	_, _ = w.session(strings.Repeat("x", events.MaxIDLength), nil).Ask(w.ctx, bus.Prompt(markup))
	inert := func(selectors ...string) {
		t.Helper()
		for _, selector := range selectors {
			p.shows(selector, markup[:10])
		}
		p.await(`!window.ran && $$("main img, main b").length === 0`)
		p.inEveryLook("hostile" + selectors[0])
	}
	p.visit(w.url)
	inert(".sessions")
	p.activate("tbody a")
	inert(".overview", ".text", ".block h3", ".note", ".abandoned")
	p.activate("a.more")
	p.shows(".text", "W the end")
	p.activate("#raw")
	inert(".lines")
}

func token(t *testing.T, p *tab) {
	w := start(t, "sécret", mock.Success)
	w.ask("private", bus.Prompt("hi"))
	p.visit(w.url)
	p.await(`document.activeElement.name === "token" && !document.body.innerText.includes("private")`)
	p.press("wrong\r")
	p.shows("#notice", "did not accept")
	p.inEveryLook("token")
	p.press("sécret\r")
	p.shows(".sessions", "private")
	// press would type the character even though the page has claimed the key.
	_, err := chromedp.Call(p.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: "/", Text: "/"})
	p.must(err)
	p.press("private\r")
	p.shows(".call", "hi")

	dir := t.TempDir()
	_, err = chromedp.CallBrowser(p.ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: browser.SetDownloadBehaviorBehaviorAllow, DownloadPath: dir})
	p.must(err)
	p.activate("#download")
	var recording bytes.Buffer
	w.Must(w.session("private", nil).Export(w.ctx, &recording))
	for ctx := rig.Context(t); ; w.Must(backoff.Sleep(ctx, 20*time.Millisecond)) {
		if saved, _ := os.ReadFile(filepath.Join(dir, "private.jsonl")); bytes.Equal(saved, recording.Bytes()) {
			return
		}
	}
}
