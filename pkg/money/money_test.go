package money_test

import (
	"encoding/json"
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"

	"github.com/llmbus/llmbus/pkg/money"
)

func TestAmountsReadAndPrintExactly(t *testing.T) {
	for text, want := range map[string][2]string{
		"0": {"0", "$0.00"}, "5": {"5", "$5.00"}, "5.50": {"5.5", "$5.50"}, "0.1": {"0.1", "$0.10"}, "0.125": {"0.125", "$0.125"},
		"1234.565": {"1234.565", "$1234.57"}, "1.2e-7": {"0.00000012", "$0.00000012"}, "0.0123456": {"0.0123456", "$0.0123"},
		"0.00012524999999999998": {"0.00012525", "$0.000125"}, "0.9999": {"0.9999", "$1.00"}, "1e-13": {"0", "$0.00"},
		"999999999.999999999999": {"999999999.999999999999", "$1000000000.00"}, "-1.25": {"-1.25", "$-1.25"},
	} {
		var fromJSON, fromYAML money.USD
		errJSON, errYAML := json.Unmarshal([]byte(text), &fromJSON), yaml.Unmarshal([]byte(text), &fromYAML)
		written, _ := json.Marshal(fromJSON)
		if got := [2]string{string(written), fromJSON.Display()}; got != want || !fromJSON.Equal(fromYAML) || errJSON != nil || errYAML != nil {
			t.Errorf("%s gives %v, and %v in YAML: %v, %v", text, got, fromYAML, errJSON, errYAML)
		}
	}
	for _, text := range []string{"$5", "1,5", "five", "1e9", "1e999999999", "1e-999999999", ".inf", "0." + strings.Repeat("1", 100)} {
		if err := yaml.Unmarshal([]byte(text), new(money.USD)); err == nil || !strings.Contains(err.Error(), "not an amount") {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestArithmeticAgreesWithBigIntegers(t *testing.T) {
	picos := func(a money.USD) *big.Int {
		dollars, rest := a.Split()
		n := new(big.Int).Mul(big.NewInt(dollars), big.NewInt(1e12))
		return n.Add(n, big.NewInt(rest))
	}
	for range 1000 {
		x, y, count := rand.Int64()-1<<62, rand.Int64()-1<<62, rand.IntN(1<<31)
		a, b := money.Picodollars(x), money.Picodollars(y)
		want := new(big.Int).Mul(big.NewInt(x), big.NewInt(int64(count)))
		want.Sub(want, big.NewInt(y))
		if got := a.Times(count).Sub(b); picos(got).Cmp(want) != 0 || a.Add(b).Sub(a) != b || a.Compare(b) != picos(a).Cmp(picos(b)) {
			t.Fatalf("%d × %d - %d = %v", x, count, y, got)
		}
	}
	if got := money.Dollars(2).Add(money.MustParse("0.5")).Float64(); got != 2.5 {
		t.Errorf("2.5 as a float is %v", got)
	}
}

func TestATotalSaysWhatIsUnknown(t *testing.T) {
	dime := money.MustParse("0.1")
	for _, c := range []struct {
		costs        []money.Cost
		shown, wrote string
	}{
		{nil, "$0.00", `{"costUsd":0}`},
		{[]money.Cost{money.Exactly(dime), money.Exactly(dime), money.Exactly(dime)}, "$0.30", `{"costUsd":0.3}`},
		{[]money.Cost{money.Free(), {}}, "unknown", `{"costUnknown":1}`},
		{[]money.Cost{{USD: &dime, Partial: true}, {}}, "$0.10 + 2 unknown", `{"costUsd":0.1,"costUnknown":2}`},
	} {
		var total money.Total
		for _, cost := range c.costs {
			total = total.Add(cost.Total())
		}
		if wrote, _ := json.Marshal(total.Bill()); string(wrote) != c.wrote || total.Display() != c.shown || total.Bill().Cost() != total {
			t.Errorf("%s, %s: want %s, %s", total.Display(), wrote, c.shown, c.wrote)
		}
	}
}
