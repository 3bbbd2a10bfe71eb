package config

import (
	"fmt"
	"slices"

	"github.com/llmbus/llmbus/internal/books"
)

func (c Config) checkBudgets() error {
	for i, b := range c.Budgets {
		err := b.Check()
		if slices.ContainsFunc(c.Budgets[:i], func(other books.Budget) bool { return other.Per == b.Per && other.Period == b.Period }) {
			err = fmt.Errorf("an earlier one is also per %.40q, for the same period", b.Per)
		}
		if err != nil {
			return c.errorAt(fmt.Errorf("budget %d: %w", i+1, err), "budgets")
		}
	}
	return nil
}
