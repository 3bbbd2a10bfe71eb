package timeline_test

import (
	"strings"
	"time"

	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

func runTree(w *world, p *tab) {
	const answer = "I am sorry about the lamp. I have refunded $49.00 for order 1042, and it will reach your card within three days."
	takes := func(ms time.Duration, s mock.Step) mock.Step {
		return s.WithDelay(ms * time.Millisecond).WithPace(12 * time.Millisecond)
	}
	gate := make(chan struct{})
	w.script(mock.Say("Hello."),
		takes(300, mock.CallTools(mock.ToolCall{Name: "find_order", Arguments: `{"order":1042}`}, mock.ToolCall{Name: "read_policy", Arguments: `{"topic":"damage"}`})),
		mock.RateLimit.WithRetryAfter(400*time.Millisecond).WithDelay(80*time.Millisecond), takes(250, mock.CallTool("billing", `{"task":"Refund order 1042 in full."}`)),
		takes(200, mock.CallTool("refund", `{"order":1042,"usd":49.00}`)), takes(200, mock.Say("Refunded $49.00.")), takes(250, mock.Say(answer)))
	desk := bus.Agent{Name: "desk", Parallel: true, Tools: []bus.Tool{
		tool("find_order", `{"item":"Desk lamp","paid":49.00}`, gate), tool("read_policy", "Damaged goods are refunded in full.", nil), refunds().AsTool("Handles money."),
	}}
	w.run(desk, "ticket-1042", "Hi.")()
	p.visit(w.url)
	p.click("#session-ticket-1042 a")
	p.shows("#answer", "Hello.")

	answered := w.run(desk, "ticket-1042", "My lamp arrived broken. Can I have my money back? It was order 1042.")
	p.shows(".tree", "→ Damaged goods are refunded")
	p.await(`$$(".row").some(row => row.textContent.match(/find_order.*\{"order":1042\}.*still under way/))`)
	close(gate)
	p.shows(".approval pre", `"usd": 49.00`)
	p.click(".approve")
	if got := answered(); got != answer {
		w.t.Errorf("the run answered %q", got)
	}
	p.shows(".summary .badge", "succeeded")
	p.shows("#answer", answer)
	p.shows(".tree", "approved by administrator")
	const rows = `$$("summary.row").map(row => row.querySelector(".label"))`
	p.await(`%s.map(label => ">".repeat(label.dataset.depth) + label.textContent).sort().join() === ">refund,>step 1,>step 2,billing,find_order,read_policy,step 1,step 2,step 3"`, rows)
	// A sub-agent's bars lie within that of the tool call that it serves.
	p.await(`((track) => %s.filter(label => label.dataset.depth === "1").every(label => track(label).left >= track(%[1]s[4]).left - 1))(label => label.nextSibling.firstChild.getBoundingClientRect())`, rows)

	p.click("#calls")
	p.click("#run")
	p.shows("#answer", answer)
	p.inEveryLook("run")
	p.press("jj\r")
	p.shows("details[open] [data-type=tool-result]", "result of")
	p.inEveryLook("run-opened")
	p.click("#earlier")
	p.await(`$$("summary.row").length === 1 && $("#later")`)

	// The list has the sum of the runs, tools and waits included.
	var f frame
	w.get("/ticket-1042", &f)
	for summary, err := range w.client.Sessions(w.ctx, bus.SessionFilter{Grep: "My lamp"}) {
		if w.Must(err); summary.TotalMs < int64(f.TotalMs)-50 || summary.TotalMs > int64(f.TotalMs)+50 {
			w.t.Errorf("the list says %d ms, and the session %d", summary.TotalMs, f.TotalMs)
		}
	}
}

func approvals(w *world, p *tab) {
	p.visit(w.url)
	p.click(`.top [href="#/approvals"]`)
	p.shows(".empty", "No tool call is waiting")
	var answers []func() string
	for i, arguments := range []string{`{"order":7}`, "{\"to\":\"ana\u202egpj.exe\",\"note\":\"pay\\u200b\\u0041\",\"usd\":9007199254740993,\"usd\":1}"} {
		id := []string{"refund-a", "refund-b"}[i]
		w.script(mock.CallTool("refund", arguments))
		answers = append(answers, w.run(refunds(), id, "Refund it."))
		p.shows(".approval", id)
	}
	p.await(`$$(".approval pre")[1].textContent === %q`, "{\n  \"to\": \"anaU+202Egpj.exe\",\n  \"note\": \"payU+200BA\",\n  \"usd\": 9007199254740993,\n  \"usd\": 1\n}")
	p.inEveryLook("approvals")

	// Someone else decides the first. The second does not move into its place.
	const second = ".approval:nth-of-type(2) "
	p.click(second + "[name=reason]")
	p.press("Not to that account.\tAna")
	p.await(`window.before = $(%q).getBoundingClientRect().top`, second)
	w.script(mock.Success, mock.Success)
	_, err := w.session("refund-a", nil).Approve(w.ctx, bus.Decision{})
	w.Must(err)
	answers[0]()
	p.await(`$(".verdict").textContent === "no longer waiting" && $(".approve").disabled && $(%q).getBoundingClientRect().top === before`, second)
	p.press("\t\t\r")
	p.shows(second+".verdict", "denied by administrator (Ana)")
	p.inEveryLook("approvals-decided")
	answers[1]()
	if d := w.decisionIn("refund-b"); d.Approved || d.By != "administrator (Ana)" || d.Reason != "Not to that account." || !strings.Contains(d.Arguments, "\u202e") {
		w.t.Errorf("the log has %+v", d)
	}
}

func (w *world) decisionIn(id string) (decided events.ApprovalDecided) {
	for e, err := range w.session(id, nil).Events(w.ctx) {
		w.Must(err)
		if d, ok := e.Data.(*events.ApprovalDecided); ok {
			decided = *d
		}
	}
	return decided
}
