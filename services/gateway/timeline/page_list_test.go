package timeline_test

import (
	"fmt"
	"net/http"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

func listAgrees(w *world, p *tab) {
	suite := events.Labels{"suite": "agree"}
	w.script(mock.AuthError, mock.Success, mock.CallTool("get_weather", "{}"), mock.Success, mock.Stall)
	_, _ = w.session("recovered", suite).Ask(w.ctx, bus.Prompt("hi"))
	w.ask("recovered", bus.Prompt("again"))
	asked, err := w.session("with-tools", suite).Ask(w.ctx, bus.Prompt("hi"))
	w.Must(err)
	time.Sleep(150 * time.Millisecond) // the tool runs
	w.ask("with-tools", bus.Request{Messages: []llm.Message{llm.ToolResult(asked.Message.ToolCalls()[0].ID, llm.Text("rain"))}})
	sent := len(w.provider.Requests())
	call, err := w.session("x-cancelled", suite).Send(w.ctx, bus.Prompt("hi"))
	w.Must(err)
	_, err = w.provider.WaitArrived(w.ctx, sent+1)
	w.Must(err)
	w.Must(call.Cancel(w.ctx))

	p.visit(w.url + "/#/?label=suite=agree")
	p.shows("#session-x-cancelled .badge", "cancelled")
	var f frame
	w.get("/with-tools", &f)
	if f.TotalMs < 150 {
		w.t.Errorf("the session took %d ms, with its tool", f.TotalMs)
	}
	p.await(`$("#session-with-tools").cells[6].innerText === (%d).toLocaleString("en") + " ms"`, f.TotalMs)
	p.click("[name=failed]")
	p.lists("x-cancelled,recovered")
	p.await(`$("#session-recovered .badge").textContent === "1 of 2 failed" && !$("[data-state=succeeded]")`)
	p.click("#session-x-cancelled a")
	p.shows(".call .badge", "cancelled")

	// One long session sets the unit of the whole column.
	began := time.Now().Add(-30 * time.Second)
	w.writeAt(began, "y-long", &events.Header{Version: events.FormatVersion, ID: "y-long", CreatedAt: began.UnixMilli(), Labels: suite},
		new(events.UserMessage(llm.User(llm.Text("hi")))), &events.RunStarted{RunRef: events.RunRef{RunID: "r", Agent: "absent"}, Served: true})
	p.visit(w.url + "/#/?label=suite=agree")
	p.await(`$$("tbody tr").length === 4 && $$("tbody tr").every(row => /^\d+\.\d\d s$/.test(row.cells[6].innerText))`)
}

func filters(w *world, p *tab) {
	w.script(mock.Success, mock.Success)
	w.provider.Script("mock-2", mock.Success)
	for id, labels := range map[string]events.Labels{"f-prod": {"customer": "acme", "env": "prod"}, "f-test": {"customer": "acme", "env": "test"}} {
		req := bus.Prompt("hi")
		req.Labels = labels
		_, err := w.session(id, events.Labels{"customer": "globex"}).Ask(w.ctx, req)
		w.Must(err)
	}
	elsewhere := bus.Prompt("hi")
	elsewhere.Route, elsewhere.Labels = "other", events.Labels{"customer": "acme", "env": "prod"}
	w.ask("f-x", elsewhere)

	p.visit(w.url)
	p.click("#filters [name=label]")
	p.press("customer=acme,env=prod")
	p.lists("f-x,f-prod")
	p.await(`$("#session-f-prod .tag").textContent.match(/customer=acme|env=prod/) && $("#session-f-prod").textContent.includes("customer=acme")`)
	p.click("#filters [name=route]")
	p.press("main/mock-1")
	p.lists("f-prod")
	p.click("#session-f-prod a") // the first click after typing
	p.shows(".call header", "customer=acme")

	p.visit(w.url + "/#/?slowerMs=2000")
	p.await(`$("[name=slowerMs]").selectedOptions[0].text === "Slower than 2.0 s"`)
}

func goingBack(w *world, p *tab) {
	for i := range 60 {
		id := fmt.Sprintf("b%02d", i)
		w.write(id, header(id, events.Labels{"suite": "back", "third": fmt.Sprint(i < 3)}))
	}
	const filtered = "#/?label=suite%3Dback&label=third%3Dfalse"
	p.visit(w.url + "/" + filtered)
	p.await(`$$("tbody tr").length === 50`)
	p.press("jj")
	p.await(`(window.chosen = document.activeElement) === $$("tbody a")[1]`)
	w.write("b60", header("b60", events.Labels{"suite": "back", "third": "false"}))
	p.await(`$("tbody a").text === "b60" && $$("tbody a")[2] === window.chosen && document.activeElement === window.chosen`)

	for _, goBack := range []func(){p.back, func() { p.click("#back") }} {
		x, y := p.point("#session-b20 a")
		p.do(chromedp.MouseClickXY(x, y))
		p.shows(".crumbs", "b20")
		goBack()
		p.await(`location.hash === %q && document.activeElement.text === "b20" && document.elementFromPoint(%f, %f) === document.activeElement && scrollY > 0`, filtered, x, y)
	}
	p.click("#older")
	p.lists("b10,b09,b08,b07,b06,b05,b04,b03")
}

func search(w *world, p *tab) {
	w.script(mock.Success, mock.Say("Your parcel left Rotterdam on Monday."), mock.Say("No parcel was found."))
	w.ask("parcel", bus.Prompt("Hello."))
	w.ask("parcel", bus.Prompt("Where is it?"))
	w.ask("parcel-lost", bus.Prompt("And mine?"))
	l := w.link()
	p.visit(l.url)
	p.click("[name=grep]")
	p.press("PARCEL\r")
	p.lists("parcel-lost,parcel")
	p.shows("#progress", "2 sessions found")
	p.inEveryLook("search")
	p.press(" left\r")
	p.lists("parcel")
	p.shows("mark", "parcel left")
	p.click(".sessions a")
	p.await(`document.activeElement.id === "call-1"`)

	cancelled := make(chan struct{}, 1)
	l.fault.Store(&fault{"grep=slow", func(r *http.Request) {
		<-r.Context().Done()
		cancelled <- struct{}{}
	}})
	p.visit(l.url + "/#/?grep=slow")
	p.shows("#notice", "not answering") // so the request is under way
	p.click("#stop")
	p.shows("#progress", "Stopped")
	select {
	case <-cancelled:
	case <-w.ctx.Done():
		w.t.Error("the search's request went on")
	}
}
