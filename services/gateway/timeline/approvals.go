package timeline

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/gateway"
)

const (
	// maxWaitingSessions bounds the sessions whose approvals are listed.
	maxWaitingSessions = 100
	maxDecisionBytes   = 64 << 10
)

var errNotShown = errors.New("this tool call is no longer waiting as it was shown: it may have been decided, or have timed out")

// approval is a tool call that waits for a person.
type approval struct {
	bus.Pending
	// Digest covers all that the person is shown. A decision must bring it back.
	Digest string `json:"digest"`
}

// approvalsOf returns what waits in a session and in its sub-agents, as far as the principal may see those.
func (s server) approvalsOf(ctx context.Context, session *bus.Session) ([]approval, error) {
	pending, err := session.Pending(ctx)
	if isGone(err) {
		return nil, nil
	}
	var all []approval
	for _, p := range pending {
		if p.For == events.WaitApproval && gateway.PrincipalOf(ctx).CheckSession(ctx, s.j, p.Session) == nil {
			digest := sha256.Sum256(fmt.Appendf(nil, "%q", []string{p.Session, p.Key, p.Name, p.Arguments, p.Why}))
			all = append(all, approval{p, fmt.Sprintf("%x", digest)})
		}
	}
	return all, err
}

type approvalList struct {
	Approvals []approval `json:"approvals"`
	More      bool       `json:"more"` // older sessions wait too
}

// approvals answers with what waits for a person, the oldest session first.
func (s server) approvals(w *reply, r *http.Request) error {
	filter := gateway.PrincipalOf(r.Context()).Restrict(bus.SessionFilter{AwaitingApproval: true, Limit: maxWaitingSessions + 1})
	waiting, err := s.summaries(r.Context(), filter)
	if err != nil {
		return err
	}
	list := approvalList{Approvals: []approval{}, More: len(waiting) > maxWaitingSessions}
	listed := map[string]bool{} // a sub-agent's call is its parent's too
	for _, summary := range slices.Backward(waiting[:min(len(waiting), maxWaitingSessions)]) {
		session, err := s.client.Session(summary.ID, nil)
		if err != nil {
			return err
		}
		found, err := s.approvalsOf(r.Context(), session)
		if err != nil {
			return err
		}
		for _, a := range found {
			if !listed[a.Digest] {
				list.Approvals, listed[a.Digest] = append(list.Approvals, a), true
			}
		}
	}
	return w.send(list)
}

type decision struct {
	Digest   string `json:"digest"`
	Approved *bool  `json:"approved"`
	Reason   string `json:"reason"`
	Name     string `json:"name"` // as the person gives it
}

// decide approves or denies the call that the person was shown, and no other.
func (s server) decide(w *reply, r *http.Request, session *bus.Session) error {
	d, err := readDecision(r)
	if err != nil {
		return err
	}
	waiting, err := s.approvalsOf(r.Context(), session)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(waiting, func(a approval) bool { return a.Digest == d.Digest })
	if i < 0 {
		return errNotShown
	}
	by, answer := decider(gateway.PrincipalOf(r.Context()), strings.TrimSpace(d.Name)), session.Deny
	if *d.Approved {
		answer = session.Approve
	}
	if _, err := answer(r.Context(), bus.Decision{ToolCall: waiting[i].Key, By: by, Reason: strings.TrimSpace(d.Reason)}); err != nil {
		return err
	}
	return w.send(struct {
		By string `json:"by"`
	}{by})
}

// decider says who decided. That is for the token to say, so a name only adds to it.
func decider(p gateway.Principal, name string) string {
	by := "client " + p.Client()
	if p.IsAdmin() {
		by = "administrator"
	}
	if name == "" {
		return by
	}
	return fmt.Sprintf("%s (%.80s)", by, name)
}

// readDecision takes only JSON. The guard refuses other origins, and a browser lets none of them send that type unasked.
func readDecision(r *http.Request) (d decision, err error) {
	if mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType != "application/json" {
		return d, fmt.Errorf("%w: a decision is application/json", errBadQuery)
	}
	if json.NewDecoder(io.LimitReader(r.Body, maxDecisionBytes)).Decode(&d) != nil || d.Approved == nil {
		return d, fmt.Errorf("%w: a decision is an object of up to %d KiB, with digest and approved", errBadQuery, maxDecisionBytes>>10)
	}
	return d, nil
}
