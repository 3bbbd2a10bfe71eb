package books

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/goccy/go-json"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"

	"github.com/llmbus/llmbus/internal/proptest"
	"github.com/llmbus/llmbus/pkg/money"
)

var noon = time.Date(2027, 1, 31, 12, 0, 0, 0, time.UTC)

func dollars(n int) Amount { return Amount{USD: money.Dollars(int64(n))} }

func budget(n int, period Period) Account {
	return Budget{Per: "customer", USD: new(dollars(n).USD), Period: period}.Account("acme")
}

func claim(position uint64, id string, charges ...Charge) Claim {
	return Claim{Position: position, ID: id, Charges: charges}
}

// shelf stands in for the stream: it keeps only what decide says must be stored, as JSON.
type shelf map[string][]byte

func (s shelf) record(key string) *record {
	r := &record{}
	if s[key] != nil && json.Unmarshal(s[key], r) != nil {
		panic(string(s[key]))
	}
	return r
}

func (s shelf) decide(caller string, now time.Time, settlements []Settlement, claims ...Claim) (answers []Answer) {
	records := map[string]*record{}
	for _, x := range settlements {
		records[x.Key] = s.record(x.Key)
	}
	for _, c := range claims {
		for _, charge := range c.Charges {
			records[charge.Key] = s.record(charge.Key)
		}
	}
	verdicts, changed := decide(records, caller, settlements, claims, now)
	for _, key := range changed {
		s[key], _ = json.Marshal(records[key])
	}
	for _, v := range verdicts {
		answers = append(answers, v.Answer)
	}
	return answers
}

// Callers claim, repeat themselves, race for one attempt, wake after it is settled and die, in any order.
func TestNoOrderOfCallersPassesALimit(t *testing.T) {
	t.Parallel()
	proptest.Check(t, 25, prop.ForAll(playOut, gen.UInt64()))
}

// playOut returns what went wrong in a random history, or nothing.
func playOut(seed uint64) string {
	const limit, perMinute = 60, 5
	type attempt struct {
		worst, cost int
		by          string // the log lets one caller make it
		settled     bool
	}
	var (
		random      = rand.New(rand.NewPCG(seed, 0))
		books, now  = shelf{}, noon
		usd, rate   = budget(limit, Day), Limits{RequestsPerMinute: perMinute}.Accounts("main")[0]
		attempts    = make([]attempt, 40)
		sent        []time.Time
		spent, open int // by the log
	)
	for i := range attempts {
		attempts[i].worst = 1 + random.IntN(9)
		attempts[i].cost = random.IntN(attempts[i].worst + 1)
	}
	settle := func(i int) {
		a := &attempts[i]
		books.decide("any", now, []Settlement{{usd, uint64(i), a.by, new(dollars(a.cost))}, {rate, uint64(i), a.by, nil}})
		if !a.settled {
			a.settled, spent, open = true, spent+a.cost, open-a.worst
		}
	}
	for step := range 200 {
		now = now.Add(time.Duration(random.IntN(4000)) * time.Millisecond)
		if i := random.IntN(len(attempts)); attempts[i].by != "" && random.IntN(2) == 0 {
			settle(i)
			continue
		}
		var claims []Claim
		for _, i := range random.Perm(len(attempts))[:1+random.IntN(3)] {
			claims = append(claims, claim(uint64(i), fmt.Sprint("id", step), Charge{Account: usd, Amount: dollars(attempts[i].worst)}, Charge{Account: rate, Amount: Amount{Count: 1}}))
		}
		slices.SortFunc(claims, func(a, b Claim) int { return cmp.Compare(a.Position, b.Position) })
		for n, answer := range books.decide(fmt.Sprint("caller", random.IntN(3)), now, nil, claims...) {
			a := &attempts[claims[n].Position]
			if answer == Refused && spent+a.worst <= limit {
				return fmt.Sprintf("$%d was refused with $%d spent", a.worst, spent)
			}
			if dies := random.IntN(4) == 0; answer == Granted && a.by == "" && !dies {
				a.by, open = claims[n].ID, open+a.worst
				sent = append(sent, now.Add(time.Duration(random.Int64N(int64(2*SendWithin)))))
			}
		}
		if spent+open > limit {
			return fmt.Sprintf("$%d is spent and $%d under way", spent, open)
		}
	}
	for i := range attempts {
		if attempts[i].by == "" {
			attempts[i] = attempt{settled: true} // it is cancelled
		}
		settle(i)
	}
	if inBooks, reserved := books.record(usd.Key).sums(); inBooks != dollars(spent) || reserved != (Amount{}) || len(sent) == 0 {
		return fmt.Sprintf("the books have %v and %v reserved, and the log $%d for %d attempts", inBooks, reserved, spent, len(sent))
	}
	slices.SortFunc(sent, time.Time.Compare)
	for i := perMinute; i < len(sent); i++ {
		if span := sent[i].Sub(sent[i-perMinute]); span < time.Minute {
			return fmt.Sprintf("%d requests in %s", perMinute+1, span)
		}
	}
	return ""
}

func want(t *testing.T, what string, got []Answer, want ...Answer) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: answers = %v, want %v", what, got, want)
	}
}

func TestAClaimWaitsForReservationsAndIsRefusedForSpending(t *testing.T) {
	t.Parallel()
	books, account := shelf{}, budget(5, Month)
	three := Charge{Account: account, Amount: dollars(3)}
	want(t, "at once", books.decide("a", noon, nil, claim(1, "x", three), claim(2, "y", three)), Granted, Queued)
	want(t, "a cheap reply", books.decide("a", noon, []Settlement{{account, 1, "x", new(dollars(1))}}, claim(2, "y", three)), Granted)
	want(t, "never settled", books.decide("a", noon.Add(2*time.Hour), nil, claim(3, "z", three)), Refused)
	midnight := Month.End(noon)
	want(t, "the next month", books.decide("a", midnight, nil, claim(3, "z", three)), Granted)
	want(t, "a slow clock", books.decide("b", midnight.Add(-time.Second), []Settlement{{account, 3, "z", nil}}, claim(4, "w", Charge{Account: account, Amount: dollars(2)})), Granted)
	want(t, "what it reserved counts", books.decide("a", midnight, nil, claim(5, "v", Charge{Account: account, Amount: dollars(1)})), Queued)
}

func TestClaimsAreGrantedInOrderAcrossCallers(t *testing.T) {
	t.Parallel()
	books, one := shelf{}, Charge{Account: Limits{RequestsPerMinute: 1}.Accounts("main")[0], Amount: Amount{Count: 1}}
	want(t, "the first", books.decide("a", noon, nil, claim(1, "x", one)), Granted)
	free := noon.Add(rateWindow + time.Millisecond)
	want(t, "too soon", books.decide("a", free.Add(-time.Second), nil, claim(2, "y", one)), Queued)
	want(t, "behind another caller's", books.decide("b", free, nil, claim(3, "z", one)), Queued)
	want(t, "that caller is gone", books.decide("b", free.Add(queueLifetime), nil, claim(3, "z", one)), Granted)
}

func TestAWaitForOneBudgetDoesNotHoldUpTheRoute(t *testing.T) {
	t.Parallel()
	route := Charge{Account: Limits{RequestsPerMinute: 2}.Accounts("main")[0], Amount: Amount{Count: 1}}
	all := Charge{Account: budget(1, Day), Amount: dollars(1)}
	want(t, "three claims", shelf{}.decide("a", noon, nil, claim(1, "x", all, route), claim(2, "y", all, route), claim(3, "z", route)), Granted, Queued, Granted)
}

func TestAKeyHoldsNoText(t *testing.T) {
	t.Parallel()
	key := Budget{Per: "a b.*", USD: &money.USD{}}.Account("acme.>\n").Key
	if strings.Count(key, ".") != 2 || strings.Trim(strings.TrimPrefix(key, "usd"), "0123456789abcdef.") != "" {
		t.Errorf("key = %q", key)
	}
}
