package rerun

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/llmbus/llmbus/internal/compare"
	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/models"
	"github.com/llmbus/llmbus/pkg/money"
)

// A session makes one call at a time, so a long one is dealt out to several, a few calls at a time.
// Each stores the history once, which is why their number is bounded.
const (
	callsInARow = 8
	maxParts    = 8
)

// Rerun is one change, tried on some sessions.
type Rerun struct {
	Name    string
	Change  Change
	Journal *journal.Journal
	Client  *bus.Client
	Routes  bus.Routes
	// Price returns nil if the price of a model on a route is not known.
	Price func(route, model string) *models.Price
}

// Plan is what is left to do.
type Plan struct {
	Sessions int
	// Calls are to be asked, and Answered were asked by an earlier start.
	Calls, Answered int
	// Skipped counts calls by why they cannot be asked again.
	Skipped map[string]int
	// Targets has each route/model that is asked.
	Targets []string
	// Tokens and Cost take each call to be as long as the recorded one, with no cache.
	// Cost counts as unknown the calls that have no recorded usage or no price.
	Tokens llm.Usage
	Cost   money.Total

	parts []*part
}

// part is the calls of a source that one session asks again.
type part struct {
	source  Source
	session string
	exists  bool
	calls   []plannedCall
}

func sessionID(name string, source Source, part int) string {
	return control.RerunPrefix(name, source.String()) + strconv.Itoa(part+1)
}

type plannedCall struct {
	number int // in its source
	id     string
	to     target
	usage  *llm.Usage
}

// callID is NUMBER-DIGEST-TRY. The digest covers the request, and a call that failed gets another try at the next start.
type callID struct {
	number int
	digest string
	try    int
}

func (id callID) String() string { return fmt.Sprintf("%d-%s-%d", id.number, id.digest, id.try) }

func numberOf(id string) int {
	number, _, _ := strings.Cut(id, "-")
	n, _ := strconv.Atoi(number) // 0 for a call that someone else made in the session
	return n
}

// Plan reads the sources, and what earlier starts have answered.
func (r Rerun) Plan(ctx context.Context, sources []Source) (Plan, error) {
	plans, err := each(ctx, sources, r.planSource)
	all, prices, now := Plan{Skipped: map[string]int{}}, map[target]*models.Price{}, time.Now()
	for _, p := range plans {
		all.Sessions, all.Answered, all.parts = all.Sessions+p.Sessions, all.Answered+p.Answered, append(all.parts, p.parts...)
		for why, n := range p.Skipped {
			all.Skipped[why] += n
		}
	}
	for _, part := range all.parts {
		for _, c := range part.calls {
			if _, known := prices[c.to]; !known {
				prices[c.to], all.Targets = r.Price(c.to.route, c.to.model), append(all.Targets, c.to.route+"/"+c.to.model)
			}
			all.estimate(c.usage, prices[c.to], now)
		}
	}
	return all, err
}

func (p *Plan) estimate(recorded *llm.Usage, price *models.Price, now time.Time) {
	p.Calls++
	var cost money.Cost
	if recorded != nil {
		u := llm.Usage{InputTokens: recorded.PromptTokens(), OutputTokens: recorded.OutputTokens}
		p.Tokens = p.Tokens.Add(u)
		if rates := price.At(u.InputTokens, now); rates.Input != nil && rates.Output != nil {
			cost = money.Exactly(rates.Input.Of(u.InputTokens).Add(rates.Output.Of(u.OutputTokens)))
		}
	}
	p.Cost = p.Cost.Add(cost.Total())
}

func (r Rerun) planSource(ctx context.Context, source Source) (Plan, error) {
	p, calls, err := r.readSource(ctx, source)
	if err != nil {
		return p, err
	}
	for n := range maxParts {
		own := slices.DeleteFunc(slices.Clone(calls), func(c plannedCall) bool { return (c.number-1)/callsInARow%maxParts != n })
		if len(own) == 0 {
			continue
		}
		part := &part{source: source, session: sessionID(r.Name, source, n)}
		earlier, err := Source{Session: part.session}.Read(ctx, r.Client)
		if part.exists = err == nil; err != nil && !errors.Is(err, bus.ErrNoSession) {
			return p, err
		}
		part.calls = unanswered(own, earlier.Calls)
		if p.Answered += len(own) - len(part.calls); len(part.calls) > 0 {
			p.parts = append(p.parts, part)
		}
	}
	return p, nil
}

// readSource lists a source's calls, each with the digest of its request for an id.
func (r Rerun) readSource(ctx context.Context, source Source) (p Plan, calls []plannedCall, err error) {
	// The digest is of the log so far, which takes less time than one of each whole request.
	input := sha256.New()
	var (
		line    []byte
		planned = map[int]plannedCall{}
		noRoute error
	)
	recorded, err := source.read(ctx, r.Client, func(e events.Event) (err error) {
		if e.Kind() != events.KindChunk {
			line, err = events.AppendLines(line[:0], e)
			input.Write(line)
		}
		return err
	}, func(state *events.State, c *compare.Call) {
		to, err := r.Change.target(state.Call.Request, r.Routes)
		if c.Unrepeatable == "" {
			noRoute = cmp.Or(noRoute, err)
		}
		planned[c.Number] = plannedCall{number: c.Number, to: to, id: digest(input.Sum(nil), to.route, to.model, r.Change.System)}
	})
	p.Skipped = map[string]int{}
	for _, c := range recorded.Calls {
		if call := planned[c.Number]; c.Unrepeatable == "" {
			call.usage, p.Sessions = c.Billed, 1
			calls = append(calls, call)
		} else {
			p.Skipped[c.Unrepeatable]++
		}
	}
	return p, calls, cmp.Or(err, noRoute)
}

// unanswered returns the calls whose latest try is no answer to the same request, with the ids of their next tries.
// A try that is still under way is not among the earlier calls, so it gets the same id, and is joined.
func unanswered(calls []plannedCall, earlier []compare.Call) (left []plannedCall) {
	tries := map[int][]compare.Call{}
	for _, c := range earlier {
		tries[numberOf(c.ID)] = append(tries[numberOf(c.ID)], c)
	}
	for _, c := range calls {
		made := tries[c.number]
		id := callID{c.number, c.id, len(made)}
		if len(made) > 0 && made[len(made)-1].ID == id.String() && made[len(made)-1].Failure == nil {
			continue
		}
		id.try++
		c.id = id.String()
		left = append(left, c)
	}
	return left
}
