package mock

import (
	"fmt"
	"strconv"
	"strings"
)

// script hands out its steps in order, one to a request.
type script struct {
	steps      []Step
	spent      int
	repeatLast bool
	dice       *dice

	when        string    // the text that a request must say, if any
	conditional []*script // those with a text, of a script that has none
}

// waitingFor lists the texts that have steps left.
func (s *script) waitingFor() (texts []string) {
	for _, c := range s.conditional {
		if _, left := c.peek(); left {
			texts = append(texts, strconv.Quote(c.when))
		}
	}
	return texts
}

func (s *script) peek() (Step, bool) {
	switch {
	case s.spent < len(s.steps):
		return s.steps[s.spent], true
	case s.repeatLast && len(s.steps) > 0:
		return s.steps[len(s.steps)-1], true
	}
	return Step{}, false
}

// take spends the next step. If that is Random, it returns the step drawn and says so.
func (s *script) take() (step Step, drawn bool, err error) {
	step, ok := s.peek()
	if !ok {
		err = fmt.Errorf("the script is spent: this request came after all %d of its steps", len(s.steps))
		if texts := s.waitingFor(); len(texts) > 0 {
			err = fmt.Errorf("%w, and others still wait for %s", err, strings.Join(texts, ", "))
		}
		return Step{}, false, err
	}
	s.spent = min(s.spent+1, len(s.steps))
	if err := step.Behaviour.check(); err != nil {
		return Step{}, false, err
	}
	drawn = step.is(Random)
	if drawn {
		step.Behaviour = s.dice.roll()
	}
	return step, drawn, nil
}

// takeRefusals spends the ConnectionRefused steps that come next. It counts them, and says if they never end.
func (s *script) takeRefusals() (n int, forEver bool) {
	for s.spent < len(s.steps) && s.steps[s.spent].is(ConnectionRefused) {
		s.spent++
		n++
	}
	next, _ := s.peek()
	return n, next.is(ConnectionRefused)
}
