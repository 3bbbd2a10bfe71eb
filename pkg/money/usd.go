// Package money has exact amounts of US dollars, and costs that may be unknown.
package money

import (
	"cmp"
	"fmt"
	"math/bits"

	"github.com/shopspring/decimal"
)

const (
	decimals       = 12
	picosPerDollar = 1_000_000_000_000
	// maxDigits keeps a parsed amount below a billion dollars, so that no sum of them overflows.
	maxDigits = 9
	// maxText and minExponent bound the work of rounding.
	maxText     = 64
	minExponent = -400
)

// USD is an amount of US dollars, exact to twelve decimals. The zero value is $0, and == compares amounts.
// In JSON and YAML it is a plain decimal number.
type USD struct {
	dollars int64 // rounded down, also below zero
	picos   int64 // from 0 to below a dollar
}

// Picodollars returns n millionths of a millionth of a dollar.
func Picodollars(n int64) USD { return normal(0, n) }

// Dollars returns n whole dollars.
func Dollars(n int64) USD { return USD{dollars: n} }

func normal(dollars, picos int64) USD {
	dollars, picos = dollars+picos/picosPerDollar, picos%picosPerDollar
	if picos < 0 {
		return USD{dollars - 1, picos + picosPerDollar}
	}
	return USD{dollars, picos}
}

// Parse reads a decimal number such as 5.50 or 1.2e-7, and rounds it to twelve decimals.
func Parse(text string) (USD, error) {
	if len(text) <= maxText {
		d, err := decimal.NewFromString(text)
		if err == nil && d.Exponent() >= minExponent && d.NumDigits()+int(d.Exponent()) <= maxDigits {
			d = d.Round(decimals)
			dollars := d.IntPart()
			return normal(dollars, d.Sub(decimal.NewFromInt(dollars)).Shift(decimals).IntPart()), nil
		}
	}
	return USD{}, fmt.Errorf("%.40q is not an amount of US dollars: give a number below a billion, such as 5 or 0.25", text)
}

// MustParse is Parse for a constant. It panics if the text is no amount.
func MustParse(text string) USD {
	amount, err := Parse(text)
	if err != nil {
		panic(err)
	}
	return amount
}

// Add returns a+b.
func (a USD) Add(b USD) USD { return normal(a.dollars+b.dollars, a.picos+b.picos) }

// Sub returns a-b.
func (a USD) Sub(b USD) USD { return normal(a.dollars-b.dollars, a.picos-b.picos) }

// Times returns a multiplied by a count, which must not be negative.
func (a USD) Times(count int) USD {
	high, low := bits.Mul64(uint64(a.picos), uint64(count))
	carry, picos := bits.Div64(high, low, picosPerDollar)
	return USD{a.dollars*int64(count) + int64(carry), int64(picos)}
}

// Compare returns -1, 0 or 1 as a is less than, equal to or more than b.
func (a USD) Compare(b USD) int {
	return cmp.Or(cmp.Compare(a.dollars, b.dollars), cmp.Compare(a.picos, b.picos))
}

// Equal is a == b.
func (a USD) Equal(b USD) bool { return a == b }

// IsZero reports whether the amount is $0.
func (a USD) IsZero() bool { return a == USD{} }

// Split returns the whole dollars, rounded down, and the picodollars above them.
func (a USD) Split() (dollars, picodollars int64) { return a.dollars, a.picos }

// Float64 returns the nearest float, for metrics and charts. Never add those up.
func (a USD) Float64() float64 { return float64(a.dollars) + float64(a.picos)/picosPerDollar }

// String returns the exact amount, with no dollar sign, no exponent and no trailing zeros.
func (a USD) String() string { return a.decimal().String() }

// Display returns the amount for people: in cents, or below a dollar to at most three significant digits.
func (a USD) Display() string {
	const cents, significant = 2, 3
	d, places := a.decimal(), int32(cents)
	if a.dollars == 0 {
		places = max(cents, significant-(int32(d.NumDigits())+d.Exponent()))
	}
	if d = d.Round(places); d.Equal(d.Round(cents)) {
		return "$" + d.StringFixed(cents)
	}
	return "$" + d.String()
}

func (a USD) decimal() decimal.Decimal {
	return decimal.NewFromInt(a.dollars).Add(decimal.New(a.picos, -decimals))
}

// MarshalJSON implements json.Marshaler.
func (a USD) MarshalJSON() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalJSON implements json.Unmarshaler.
func (a *USD) UnmarshalJSON(text []byte) (err error) {
	if string(text) != "null" {
		*a, err = Parse(string(text))
	}
	return err
}
