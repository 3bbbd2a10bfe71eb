package timeline_test

import (
	"fmt"
	"strings"
	"time"

	"github.com/chromedp/chromedp/kb"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

// anHour stores 100 calls of 25 cents, two a minute. Towards its end the route main is throttled, and two calls fail.
func anHour(store *rig.Store) {
	for i := range 100 {
		tries := []rig.Try{{Route: []string{"main", "main", "main", "other"}[i%4], Cost: "0.25", FirstChunkMs: 300 + i*37%400}}
		switch {
		case i == 95 || i == 98:
			tries = []rig.Try{{Route: "main", Code: llm.CodeAuth}}
		case i >= 80 && i%2 == 0:
			tries = []rig.Try{{Route: "main", Code: llm.CodeRateLimit, Cost: "0"}, {Route: "other", Cost: "0.25", FirstChunkMs: 1400}}
		}
		at := time.Now().Add(-time.Duration(100-i)*30*time.Second + time.Duration(i*i%50)*time.Second - time.Minute)
		labels := events.Labels{"customer": []string{"acme", "globex", "acme", "initech", "acme"}[i%5]}
		store.Must(store.StoreCall(events.Header{ID: fmt.Sprintf("o%02d", i), Labels: labels}, at, nil, tries...))
	}
}

// The figures are those of a bus of its own.
func overview(shared *world, p *tab) {
	w := startWith(shared.t, "budgets: [{per: customer, usd: 0.5, period: day}, {per: session, usd: 2}]", anHour)
	p.visit(w.url)
	p.click(`.top [href="#/overview"]`)
	for chart, figure := range map[string]string{"all-calls": "100", "failed": "2", "retries": "9", "cost": "$24.50 +\u00a02\u00a0unknown"} {
		p.await(`$("#%s .figure").text === %q`, chart, figure)
	}
	p.shows("#lately[data-state=failed]", "calls failed (AUTH)")
	p.shows("#retries .legend", "RATE_LIMIT 9")

	p.click("#failed .legend a")
	p.lists("o98,o95")
	p.await(`$$("tbody .cost").every(cell => cell.textContent === "unknown")`)
	p.back()
	p.click("#retries .figure")
	p.await(`$$("tbody tr").length === 9 && $$("tbody .cost").every(cell => cell.textContent === "$0.25")`)
	p.back()

	// A bar leads to as many sessions as it counts, by the mouse or by the arrows.
	const listsBar = `$$("#sessions tbody tr").length === counted && $$("#narrowed a").length === 2`
	p.await(`window.counted = Number($("#all-calls .bars a").title.split(": ")[1])`)
	p.click("#all-calls .bars a")
	p.await(listsBar)
	p.back()
	p.await(`($("#all-calls [tabindex='0']").focus(), true)`)
	p.press(kb.ArrowLeft)
	p.await(`document.activeElement === $$("#all-calls .bars a").at(-2) && (window.counted = Number(document.activeElement.title.split(": ")[1]))`)
	p.press("\r")
	p.await(listsBar)
	p.back()

	p.click(`[id="by-label:customer"]`)
	p.await(`$$("#groups tbody tr").map(row => row.cells[0].textContent + " " + row.cells[1].textContent).sort().join() === "acme 60,globex 20,initech 20"`)
	p.click("#groups tbody a")
	p.await(`$("#all-calls .figure").text === "60" && $("#scope [name=label]").value === "customer=acme"`)

	budgets(w, p)
}

func budgets(w *world, p *tab) {
	w.own("red", "of-red")
	spent := map[string]string{}
	for id, customer := range map[string]string{"of-red": "acme", "of-admin": "globex"} {
		w.script(mock.Say(strings.Repeat("word ", 30*len(customer))))
		req := bus.Prompt("hi")
		req.Labels, req.Options.MaxTokens = events.Labels{"customer": customer}, 250
		w.ask(id, req)
		var analysis struct{ money.Bill }
		w.get("/"+id, &analysis)
		spent[customer] = analysis.Cost().Display()
	}
	p.visit(w.url + "/#/overview")
	p.shows("#budgets h3", "$0.50 for each customer a day")
	for customer, usd := range spent {
		p.shows("#budgets li", customer+usd+" · ")
	}
	p.inEveryLook("overview")
	p.click(`#budgets a[href*=globex]`)
	p.await(`$("#session-of-admin") && !$("#session-of-red")`)
	p.click("#session-of-admin a")
	p.shows(".summary .cost", spent["globex"])

	red, blue := w.open("/timeline/budgets", "red").body, w.open("/timeline/budgets", "blue").body
	if !strings.Contains(red, `"acme"`) || !strings.Contains(red, `"of-red"`) || strings.Contains(red, "globex") || strings.Contains(red, "of-admin") || blue != "[]\n" {
		w.t.Errorf("a client with a customer and a session is shown %s, and one with neither %s", red, blue)
	}
}
