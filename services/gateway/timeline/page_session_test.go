package timeline_test

import (
	"fmt"
	"strings"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

const forecast = "Lisbon is sunny and 21 °C this afternoon, with a light wind from the north. Leave the umbrella at home, but take a jacket for the evening."

func slowTurn(w *world, p *tab) {
	w.script(mock.AuthError, mock.Success,
		mock.RateLimit.WithDelay(120*time.Millisecond), mock.PartialDisconnect.WithText(forecast).WithDelay(250*time.Millisecond).WithPace(20*time.Millisecond),
		mock.SlowSuccess.WithText(forecast).WithDelay(450*time.Millisecond))
	p.visit(w.url)
	_, _ = w.session("refused", nil).Ask(w.ctx, bus.Prompt("hi"))
	w.ask("quick", bus.Prompt("hi"))
	_, err := w.session("trip", events.Labels{"team": "travel"}).Ask(w.ctx, bus.Prompt("Do I need an umbrella in Lisbon today?"))
	w.Must(err)
	p.lists("trip,quick,refused")
	p.shows("#session-trip .badge", "succeeded")
	p.inEveryLook("sessions")

	p.await(`($("[name=retried]").focus(), true)`)
	p.press(" ")
	p.lists("trip")
	p.press("j\r")
	p.shows("#view h1", "waiting on 2 retries (RATE_LIMIT, TRANSPORT)")
	p.shows(".waterfall", "set by Retry-After")
	p.shows(".waterfall", w.provider.Requests()[2].ID)
	p.await(`$(".abandoned .text").textContent === %q && getComputedStyle($(".abandoned .text")).textDecorationLine === "line-through"`, w.provider.Requests()[3].Text)
	p.shows(".reply:not(.abandoned)", forecast)
	p.await(`$$(".pace [data-kind=streaming]").length > 0 && $$(".pace [data-kind=failed]").length > 0`)
	// Each bar begins where the one above ends, give or take the least width of a bar.
	p.await(`$$(".waterfall i").map(i => i.getBoundingClientRect()).every((bar, i, all) => i === 0 || Math.abs(bar.left - all[i - 1].right) < 4)`)
	p.inEveryLook("session")

	p.activate("#raw")
	p.shows(".lines", `"type":"llm/retry-started"`)
	p.inEveryLook("raw")
	p.activate("#chunks")
	p.shows(".lines", `"type":"text-delta"`)
}

func toolResults(w *world, p *tab) {
	w.script(mock.CallTools(mock.ToolCall{ID: "a", Name: "get_weather", Arguments: `{"city":"Porto"}`}, mock.ToolCall{ID: "b", Name: "get_weather", Arguments: `{"city":"Faro"}`}),
		mock.Say("Go to Faro."))
	w.ask("parallel", bus.Request{Messages: []llm.Message{
		llm.User(llm.Text("Plan a weekend.")), {Role: llm.RoleAssistant, Content: []llm.Block{llm.Text("Where to?")}}, llm.User(llm.Text("Porto or Faro.")),
	}})
	w.ask("parallel", bus.Request{Messages: []llm.Message{llm.ToolResult("b", llm.Text("sun")), llm.ToolResult("a", llm.Text("rain"))}})
	p.visit(w.url + "/#/s/parallel")
	for result, city := range map[string]string{"sun": "Faro", "rain": "Porto"} {
		p.await(`$$("[data-type=tool-result]").find(b => b.querySelector(".text").textContent === %q).querySelector("h3").textContent.match(/get_weather.*%s/)`, result, city)
	}
	p.await(`$$("#call-0 .block h3").slice(0, 3).map(h => h.textContent).join() === "earlier · user,earlier · assistant,user"`)
	p.shows(".gap", "in tools: get_weather")
	p.inEveryLook("tools")
}

func otherBlocks(w *world, p *tab) {
	w.script(mock.Say("That is a grey ramp."))
	report := llm.Document("application/pdf", []byte("%PDF-1.7"))
	report.Name = "report.pdf"
	w.ask("blocks", bus.Request{Messages: []llm.Message{
		{Role: llm.RoleAssistant, Content: []llm.Block{
			{Type: llm.BlockNative, Native: llm.Native{Dialect: "anthropic", JSON: `{"type":"server_tool_use","id":"s","name":"web_search","input":{}}`}}, llm.Text("Send them over."),
		}},
		llm.User(llm.Block{Type: llm.BlockText, Text: "What are these?", Cache: llm.Cache5m}, report, llm.Image("image/png", picture()),
			llm.Image("image/png", []byte(`<svg xmlns="http://www.w3.org/2000/svg"/>`)), llm.Block{Type: llm.BlockImage, URL: w.provider.URL + "/cat.png"}),
	}})
	p.visit(w.url + "/#/s/blocks")
	p.shows("[data-type=document] h3", "report.pdf · application/pdf · 8 bytes")
	p.shows("[data-type=native] h3", "server_tool_use")
	p.shows(".changes", "dropped")
	p.await(`$$("main img").length === 0 && $$("[data-action=showImage]").length === 2`)
	p.click("[data-action=showImage]")
	p.await(`$(".block img").naturalWidth === 160`)
	p.inEveryLook("blocks")
	p.click("[data-action=showImage]")
	p.shows("#mishap", "only PNG, JPEG, GIF and WebP")
	p.await(`$$("main img").length === 1 && !performance.getEntriesByType("resource").some(r => r.name.includes("cat.png"))`)
}

func liveCall(w *world, p *tab) {
	gate := make(chan struct{})
	w.script(mock.Say("First words, then the rest.").WithGate(gate))
	p.visit(w.url + "/#/s/live")
	p.shows("#notice", "no such session")
	w.send("live", bus.Prompt("Go on."))
	p.await(`$(".live .text").textContent.trim() === "First" && $("#notice").hidden`)
	p.await(`($("#download").focus(), true)`)
	close(gate)
	p.shows(".reply:not(.live)", "then the rest.")
	p.await(`document.activeElement.id === "download"`)

	// The wait holds back its whole route, so that is one which no later case uses.
	w.provider.Script("mock-2", mock.RateLimit.WithRetryAfter(time.Minute))
	again := bus.Prompt("Again.")
	again.Route = "other"
	call := w.send("live", again)
	p.await(`(window.left = Number($(".countdown").textContent.match(/in (\d+) s/)[1])) <= 61`)
	p.await(`$(".countdown").textContent.match(/in (\d+) s/)[1] < window.left && $$(".call").length === 2`)
	p.inEveryLook("waiting")
	w.Must(call.Cancel(w.ctx))
	p.await(`!$(".countdown") && $$(".badge").at(-1).textContent === "cancelled"`)
}

func longReplies(w *world, p *tab) {
	lines := func(from, to int) (text string) {
		for i := from; i < to; i++ {
			text += fmt.Sprintf("line %d of a long reply\n", i)
		}
		return text
	}
	const atEnd = `(text => text.scrollTop > 0 && text.scrollHeight - text.scrollTop - text.clientHeight < 2)($(".reply .text"))`
	gate, first := make(chan struct{}), lines(0, 600) // more than a call that has ended is sent with
	reply := mock.Say(first + lines(600, 900)).WithGate(gate)
	reply.DeltaSize = len(first)
	w.script(reply)
	w.send("long-reply", bus.Prompt("Write a lot."))
	p.visit(w.url + "/#/s/long-reply")
	p.await(`$(".live .text").textContent.includes("line 599 ") && %s`, atEnd)
	close(gate)
	p.await(`!$(".live") && $(".reply .text").textContent.includes("line 899 ") && %s`, atEnd)

	p.do(chromedp.Reload())
	x, y := p.point(".reply .text")
	p.wheel(x, y, 100_000)
	p.await(`%s && !$(".reply .text").textContent.includes("line 899 ") && (window.read = $(".reply .text").scrollTop)`, atEnd)
	p.click("button.more")
	p.await(`$(".reply .text").textContent.includes("line 899 ") && $(".reply .text").scrollTop === read && document.activeElement === $(".reply .text")`)
}

func direction(w *world, p *tab) {
	const arabic, code = "هذا هو الحل.", "if (x) { run(); }"
	w.script(mock.Say(strings.Join([]string{arabic, "Then in English.", code}, "\n")))
	w.ask("arabic", bus.Prompt("hi"))
	p.visit(w.url + "/#/s/arabic")
	// left gives where a character of a line is drawn.
	p.await(`(left => left(%q, 0) > left(%[1]q, 5) && left(%q, 0) < left(%[2]q, %d))((line, i) => {
		const text = $(".reply .text").firstChild, range = new Range(), at = text.data.indexOf(line) + i;
		return range.setStart(text, at), range.setEnd(text, at + 1), range.getBoundingClientRect().left;
	})`, arabic, code, len(code)-1)
	p.inEveryLook("direction")
}

func callAddress(w *world, p *tab) {
	w.talk("long", 2)
	w.script(mock.Success.WithDelay(time.Second))
	w.ask("long", bus.Prompt("the slow one"))
	w.talk("long", 31)
	at := func(p *tab, call int) {
		w.t.Helper()
		p.await(`document.activeElement.id === "call-%d" && onScreen(document.activeElement) && scrollY > 0`, call)
	}
	p.visit(w.url + "/#/s/long")
	p.shows(".pager", "Calls 1 to 25 of 34")
	p.press("jjjjjjjj")
	at(p, 7)
	at(p.window(value[string](p, "location.href")), 7)
	p.do(chromedp.Reload())
	at(p, 7)
	p.wheel(600, 300, 1500)
	p.await(`(call => call > 7 && $("#call-" + call).getBoundingClientRect().bottom < innerHeight)(location.hash.match(/call=(\d+)/)[1])`)

	slowest := value[int](p, `Number($("#slowest").hash.match(/call=(\d+)/)[1])`)
	for range 2 {
		p.click("#slowest")
		at(p, slowest)
	}
	p.visit(w.url + "/#/s/long?call=30")
	at(p, 30)
	p.visit(w.url + "/#/s/long?page=9")
	p.shows(".pager", "Calls 26 to 34 of 34")

	fork, err := w.session("long", nil).Fork(w.ctx, bus.ForkOptions{})
	w.Must(err)
	w.talk(fork.ID(), 1)
	p.visit(w.url + "/#/s/" + fork.ID())
	p.shows(".summary", "not counted (calls: 34)")
	p.click(".summary a.id")
	p.click("#latest")
	p.await(`$$(".call [data-from=user] .text").at(-1).textContent === "prompt 31"`)
}
