package mock

import (
	"errors"
	"fmt"
	"hash/fnv"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
)

// Weights gives the relative odds of each behaviour that Random draws from.
type Weights map[Behaviour]float64

// defaultWeights returns the odds that Random uses unless told otherwise.
// They are test pressure, not a model of production.
func defaultWeights() Weights {
	return Weights{
		Success.Behaviour: 48, SlowSuccess.Behaviour: 10, PartialDisconnect.Behaviour: 10,
		ConnectionReset.Behaviour: 5, StreamDisconnect.Behaviour: 5, Empty.Behaviour: 5,
		RateLimit.Behaviour: 5, ServerError.Behaviour: 4, MaxTokens.Behaviour: 2, Stall.Behaviour: 2,
		ServiceUnavailable.Behaviour: 2, PartialEOF.Behaviour: 1, MalformedJSON.Behaviour: 1,
	}
}

func (w Weights) check() error {
	var total float64
	for _, b := range slices.Sorted(maps.Keys(w)) {
		if err := b.check(); err != nil {
			return fmt.Errorf("weights: %w", err)
		}
		if b == Random.Behaviour {
			return errors.New("weights: random cannot draw itself")
		}
		if b == ConnectionRefused.Behaviour {
			return errors.New("weights: random cannot draw connection_refused, since it draws once a request has come")
		}
		total += w[b]
		if w[b] < 0 || math.IsNaN(total) || math.IsInf(total, 0) {
			return fmt.Errorf("weights: %s=%v is out of range: want a finite number, zero or more", b, w[b])
		}
	}
	if total == 0 {
		return errors.New("weights: want at least one above zero, such as success=1")
	}
	return nil
}

// dice draws behaviours. Each script has its own, so that parallel clients do not disturb each other's draws.
type dice struct {
	rng     *rand.Rand
	faces   []Behaviour
	running []float64 // the sum of the weights up to each face
}

func newDice(w Weights, seed uint64, model string) *dice {
	stream := fnv.New64a()
	stream.Write([]byte(model))
	d := &dice{rng: rand.New(rand.NewPCG(seed, stream.Sum64()))}
	var total float64
	for _, b := range slices.Sorted(maps.Keys(w)) {
		if w[b] > 0 {
			total += w[b]
			d.faces, d.running = append(d.faces, b), append(d.running, total)
		}
	}
	return d
}

func (d *dice) roll() Behaviour {
	i, _ := slices.BinarySearch(d.running, d.rng.Float64()*d.running[len(d.running)-1])
	return d.faces[i]
}
