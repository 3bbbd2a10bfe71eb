package mock

import (
	"math"
	"testing"

	"github.com/leanovate/gopter"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
)

func TestDiceProperties(t *testing.T) {
	const rolls = 4000
	faces := Behaviours()[:7]
	weights := gen.SliceOfN(len(faces), gen.OneConstOf(0.0, 0.0, 0.5, 1.0, 5.0, 48.0)).Map(func(odds []float64) Weights {
		w := Weights{}
		for i, b := range faces {
			w[b] = odds[i]
		}
		return w
	}).SuchThat(func(w Weights) bool { return w.check() == nil })

	properties := gopter.NewProperties(nil)
	properties.Property("one seed gives one sequence", prop.ForAll(func(w Weights, seed uint64, model string) bool {
		a, b := newDice(w, seed, model), newDice(w, seed, model)
		for range 100 {
			if a.roll() != b.roll() {
				return false
			}
		}
		return true
	}, weights, gen.UInt64(), gen.AlphaString()))
	properties.Property("draws follow the weights, and weight zero is never drawn", prop.ForAll(func(w Weights, seed uint64) bool {
		d, counts, total := newDice(w, seed, ""), map[Behaviour]float64{}, 0.0
		for range rolls {
			counts[d.roll()]++
		}
		for _, weight := range w {
			total += weight
		}
		for b, weight := range w {
			// Eight standard deviations, so that chance does not fail it even for the rarest face.
			if p := weight / total; math.Abs(counts[b]-p*rolls) > 8*math.Sqrt(rolls*p*(1-p)) {
				return false
			}
		}
		return true
	}, weights, gen.UInt64()))
	properties.TestingRun(t)
}
