package runner

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"

	"github.com/llmbus/llmbus/internal/proptest"
)

// Each property holds a run to the audits in simulation: no tool that is not idempotent starts twice, none
// starts unapproved, after it finished or after a cancel, the model is told only what is so, and the run ends.

func TestAFaultAtEveryPointOfARun(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*simulation){"kill": (*simulation).kill, "pause": (*simulation).pause, "cancel": (*simulation).cancel} {
		t.Run(name, func(t *testing.T) {
			proptest.Check(t, 3, prop.ForAllNoShrink(func(seed uint64) string {
				for point := range newSimulation(seed).play(func(int) {}) {
					sim := newSimulation(seed)
					sim.play(func(move int) {
						if move == point {
							fault(sim)
						}
					})
					if len(sim.problems) > 0 {
						return fmt.Sprintf("at move %d: %s", point, strings.Join(sim.problems, "; "))
					}
				}
				return ""
			}, gen.UInt64()))
		})
	}
}

func TestManyFaultsInOneRun(t *testing.T) {
	t.Parallel()
	proptest.Check(t, 300, prop.ForAllNoShrink(func(seed uint64) string {
		sim, faults := newSimulation(seed), rand.New(rand.NewPCG(seed, 1))
		sim.play(func(move int) {
			switch n := faults.IntN(20); {
			case move > 500:
			case n == 0:
				sim.kill()
			case n == 1:
				sim.pause()
			}
		})
		return strings.Join(sim.problems, "; ")
	}, gen.UInt64()))
}
