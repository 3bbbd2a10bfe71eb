// Package books keeps what budgets and route limits have used, for all callers together.
//
// Each account is one record in a stream of its own, and is only ever replaced on the condition
// that it has not changed. So every reservation is decided against all earlier ones, whichever
// process is paused or killed. A caller decides for many attempts at once, and stores that in one write.
package books

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/money"
)

// Period is how long spending counts against a limit. The empty one is for ever.
type Period string

// The periods. Days and months are those of UTC.
const (
	Day    Period = "day"
	Month  Period = "month"
	minute Period = "minute" // any, not those of the clock
)

// SendWithin is how soon after its reservation a request must be sent. Later, it has to be reserved again.
const SendWithin = time.Second

// rateWindow is a minute, and the time that a request may take from its reservation to the provider.
const rateWindow = time.Minute + 2*SendWithin

// start returns the earliest time that still counts.
func (p Period) start(now time.Time) time.Time {
	year, month, day := now.UTC().Date()
	switch p {
	case minute:
		return now.Add(-rateWindow)
	case Day:
		return time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
	case Month:
		return time.Date(year, month, 1, 0, 0, 0, 0, time.UTC)
	default:
		return time.Time{}
	}
}

// End returns when a budget is next reset, or the zero time for never.
func (p Period) End(now time.Time) time.Time {
	switch p {
	case Day:
		return p.start(now).AddDate(0, 0, 1)
	case Month:
		return p.start(now).AddDate(0, 1, 0)
	default:
		return time.Time{}
	}
}

// Amount is money in a budget's account, and a count of requests or tokens in a route's.
type Amount struct {
	USD   money.USD `json:"usd,omitzero"`
	Count int64     `json:"count,omitempty"`
}

func (a Amount) plus(b Amount) Amount { return Amount{a.USD.Add(b.USD), a.Count + b.Count} }

func (a Amount) minus(b Amount) Amount { return Amount{a.USD.Sub(b.USD), a.Count - b.Count} }

func (a Amount) exceeds(b Amount) bool { return a.USD.Compare(b.USD) > 0 || a.Count > b.Count }

// Kind is what an account counts.
type Kind string

// The kinds.
const (
	Money    Kind = "usd"
	Requests Kind = "requests"
	Tokens   Kind = "tokens"
)

// Account is one limit: a budget for one value, or a route's requests or tokens.
type Account struct {
	Key    string // the end of its subject
	Kind   Kind
	Limit  Amount
	Period Period
}

// PerSession, as a Budget's Per, stands for a session with its forks, branches and sub-agents.
const PerSession = "session"

// Budget is the most that the calls with one value of a label, or of one session, may cost in a period.
type Budget struct {
	Per    string     `yaml:"per" json:"per"`
	USD    *money.USD `yaml:"usd" json:"usd"`
	Period Period     `yaml:"period" json:"period,omitempty"`
}

// Check says what is wrong with a budget.
func (b Budget) Check() error {
	switch {
	case b.Per == "":
		return errors.New("give per: the name of a label, or session")
	case b.USD == nil || b.USD.Compare(money.USD{}) < 0:
		return errors.New("give usd: the most that may be spent, which cannot be negative")
	case b.Period != "" && b.Period != Day && b.Period != Month:
		return fmt.Errorf("the period is %.40q: want day or month, or none for a budget that is never reset", b.Period)
	default:
		return events.Labels{b.Per: ""}.Validate()
	}
}

// ValueOf returns what a call counts under: empty if it lacks the budget's label.
func (b Budget) ValueOf(session *events.Header, labels events.Labels) string {
	if b.Per == PerSession {
		return session.Root()
	}
	return LabelValue(labels, b.Per)
}

// LabelValue is ValueOf for a label's budget. A rerun counts by itself, so that it cannot use up the money of other calls that lack the label.
func LabelValue(labels events.Labels, per string) string {
	if name := labels[control.RerunLabel]; labels[per] == "" && name != "" {
		return control.RerunLabel + "=" + name
	}
	return labels[per]
}

// Account returns the budget's account for a value. The key has only a hash of that, since it is users' text and outlives their sessions.
func (b Budget) Account(value string) Account {
	return Account{Key: fmt.Sprintf("%s.%.16x", b.prefix(), sha256.Sum256([]byte(value))), Kind: Money, Limit: Amount{USD: *b.USD}, Period: b.Period}
}

// prefix leaves out the limit, so that changing it keeps the books.
func (b Budget) prefix() string {
	return fmt.Sprintf("%s.%.6x", Money, sha256.Sum256([]byte(string(b.Period)+":"+b.Per)))
}

// Limits bound a route over all callers. Zero is no limit.
type Limits struct {
	RequestsPerMinute int `yaml:"requestsPerMinute"`
	TokensPerMinute   int `yaml:"tokensPerMinute"`
}

// Accounts returns an account for each limit that is set.
func (l Limits) Accounts(route string) (accounts []Account) {
	add := func(kind Kind, limit int) {
		if limit > 0 {
			accounts = append(accounts, Account{Key: string(kind) + "." + route, Kind: kind, Limit: Amount{Count: int64(limit)}, Period: minute})
		}
	}
	add(Requests, l.RequestsPerMinute)
	add(Tokens, l.TokensPerMinute)
	return accounts
}
