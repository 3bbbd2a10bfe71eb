package stack

import (
	"encoding/json"
	"errors"
	"os"
	"strings"

	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// runAudit holds the logs, and the effects that the tools wrote down, to each other.
type runAudit struct {
	*stack
	observer *bus.Client
	effects  map[string]int // by key
	stored   map[string]int // the tool/call events, by key
	sessions []string

	answered, takeovers, starts, restarts, unknown, repeats int
}

// auditRuns checks that every run ended, that no tool that is not idempotent started twice, and that none ran unapproved.
func (s *stack) auditRuns(crowd *ticketLoad) *runAudit {
	a := &runAudit{stack: s, observer: s.client("observer"), effects: map[string]int{}, stored: map[string]int{}}
	a.checkEffects(crowd)
	for _, sent := range crowd.tickets {
		switch failure := sent.outcome.Failure; {
		case failure == nil && sent.outcome.Text() == "closed "+sent.id:
			a.answered++
		case failure == nil || !sent.cancelled || failure.Code != llm.CodeAborted:
			s.t.Errorf("run %s ended as %+v", sent.id, sent.outcome)
		}
		a.checkLog(sent.id)
	}
	for key, n := range a.effects {
		if n > a.stored[key] {
			s.t.Errorf("tool call %s started %d times, and the log has %d starts", key, n, a.stored[key])
		}
	}
	s.checkFiles(a.sessions)
	return a
}

// checkEffects reads nothing but the tools' own file and the approvers' own notes.
func (a *runAudit) checkEffects(crowd *ticketLoad) {
	unapproved := map[string]int{} // by tool and ticket
	for line := range strings.Lines(string(must(os.ReadFile(a.effectsFile())))) {
		var e effect
		check(a.t, json.Unmarshal([]byte(line), &e))
		a.starts++
		a.effects[e.Key]++
		if e.Name == "lookup" {
			a.restarts += min(a.effects[e.Key]-1, 1)
			continue
		}
		if a.effects[e.Key] > 1 {
			a.t.Errorf("%s started twice: %+v", e.Name, e)
		}
		if at, approved := crowd.approved[e.Key]; approved && at.Before(e.At) {
			continue
		}
		unapproved[e.Name+" "+e.Ticket]++
		if e.Name == "refund" || unapproved[e.Name+" "+e.Ticket] > 1 {
			a.t.Errorf("%s ran, or was repeated, without approval: %+v", e.Name, e)
		}
	}
}

// checkLog wants a session's run, and its sub-agents', to have ended, and each result to be true.
func (a *runAudit) checkLog(session string) {
	var (
		underWay, owned bool
		keys            = map[string]string{} // of the started calls of functions, by id
		children        = map[string]bool{}
	)
	for e, err := range must(a.observer.Session(session, nil)).Events(a.t.Context()) {
		if errors.Is(err, bus.ErrNoSession) && strings.HasPrefix(session, "sub-") {
			return // its parent was cancelled first
		}
		check(a.t, err)
		switch d := e.Data.(type) {
		case *events.RunStarted, *events.RunResumed:
			underWay, owned = true, false
		case *events.RunClaimed:
			if owned {
				a.takeovers++
			}
			owned = true
		case *events.RunEnded:
			underWay = false
		case *events.ApprovalRequested:
			if d.Why != "" {
				a.repeats++
			}
		case *events.ToolCall:
			a.stored[d.Key]++
			if d.Child == "" {
				keys[d.ToolCallID] = d.Key
			} else {
				children[d.Child] = true
			}
		case *events.ToolResult:
			a.checkResult(session, d, keys[d.Message.Content[0].ToolCallID])
		}
	}
	if underWay {
		a.t.Errorf("the run of session %s has not ended", session)
	}
	a.sessions = append(a.sessions, session)
	for child := range children {
		a.checkLog(child)
	}
}

func (a *runAudit) checkResult(session string, d *events.ToolResult, key string) {
	if d.Outcome == events.ToolUnknown {
		a.unknown++
	} else if ran := a.effects[key] > 0; key != "" && ran != (d.Outcome == "") {
		a.t.Errorf("session %s: the model was told %+v of tool call %s, which ran: %t", session, d.Message.Content, key, ran)
	}
}
