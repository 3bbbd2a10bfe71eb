package main

import (
	"fmt"
	"slices"
)

// figure is one line of a row, with a value for each round.
type figure struct {
	what, unit, baseline string
	ours, theirs, ratios []float64
}

var figures []figure // of the row being measured

// compare notes a figure beside its baseline.
func compare(what, unit string, ours float64, baseline string, theirs float64) {
	i := slices.IndexFunc(figures, func(f figure) bool { return f.what == what })
	if i < 0 {
		i, figures = len(figures), append(figures, figure{what: what, unit: unit, baseline: baseline})
	}
	f := &figures[i]
	f.ours, f.theirs, f.ratios = append(f.ours, ours), append(f.theirs, theirs), append(f.ratios, ours/theirs)
}

func report(what, unit string, value float64) { compare(what, unit, value, "", 0) }

// printFigures prints the median of each value, and that of the rounds' ratios.
func printFigures() {
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	for _, f := range figures {
		fmt.Printf("%-46s %12.2f %-9s", f.what, median(f.ours), f.unit)
		if f.baseline != "" {
			fmt.Printf(" %s %12.2f   ratio %6.2f", f.baseline, median(f.theirs), median(f.ratios))
		}
		fmt.Println()
	}
	figures = nil
}
