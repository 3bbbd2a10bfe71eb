package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
)

// Ms is a duration in milliseconds, or Unknown.
type Ms int64

// Unknown is a duration that the log does not give. Its JSON is null.
const Unknown Ms = -1

// MarshalJSON implements json.Marshaler.
func (m Ms) MarshalJSON() ([]byte, error) {
	if m == Unknown {
		return []byte("null"), nil
	}
	return strconv.AppendInt(nil, int64(m), 10), nil
}

const (
	tenth  Ms = 100
	second Ms = 1000
	minute    = 60 * second
	hour      = 60 * minute
)

func unitFor(d Ms) Ms {
	switch {
	case d < 2*second:
		return 1
	case d < 2*minute:
		return tenth
	default:
		return second
	}
}

// String gives the duration about as precisely as a person would say it.
func (m Ms) String() string {
	if m == Unknown {
		return "?"
	}
	unit := unitFor(m)
	return inUnit(round([]Ms{m}, unit), unit)
}

func inUnit(d, unit Ms) string {
	switch {
	case unit == 1:
		return fmt.Sprintf("%d ms", d)
	case unit == tenth:
		return fmt.Sprintf("%d.%d s", d/second, d%second/tenth)
	case d < minute:
		return fmt.Sprintf("%d s", d/second)
	case d < hour:
		return fmt.Sprintf("%d min %d s", d/minute, d%minute/second)
	default:
		return fmt.Sprintf("%d h %d min %d s", d/hour, d%hour/minute, d%minute/second)
	}
}

// round rounds the shares to the unit so that they still add up to their
// rounded total, which it returns. The largest remainders go up.
func round(shares []Ms, unit Ms) (total Ms) {
	order := make([]int, len(shares))
	var remainders Ms
	for i, share := range shares {
		order[i], remainders = i, remainders+share%unit
	}
	slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(shares[j]%unit, shares[i]%unit) })
	for rank, i := range order {
		shares[i] -= shares[i] % unit
		if Ms(rank) < (remainders+unit/2)/unit {
			shares[i] += unit
		}
		total += shares[i]
	}
	return total
}
