package config

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/llmbus/llmbus/internal/books"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
	"github.com/llmbus/llmbus/services/replayer"
)

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

var errNegative = errors.New("a count, size or duration cannot be negative")

// Check finds what is wrong with the configuration itself, whatever the environment holds.
func (c Config) Check() error {
	if _, ok := c.Routes[c.DefaultRoute]; c.DefaultRoute != "" && !ok {
		return c.errorAt(fmt.Errorf("there is no route %q", c.DefaultRoute), "defaultRoute")
	}
	keep := c.Storage.Retention
	if c.Storage.Replicas < 0 || c.Storage.MaxBytes < 0 || keep.Prune < 0 || keep.Delete < 0 {
		return c.errorAt(errNegative, "storage")
	}
	if keep.Delete > 0 && keep.Prune > keep.Delete {
		return c.errorAt(errors.New("sessions would be deleted before they are pruned: give prune the shorter time"), "storage", "retention")
	}
	if c.Storage.Replicas > 5 {
		return c.errorAt(errors.New("JetStream keeps at most 5 replicas"), "storage", "replicas")
	}
	if keys, err := c.Models.Check(); err != nil {
		return c.errorAt(err, append([]string{"models"}, keys...)...)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Routes)) {
		if key, err := c.checkRoute(name); err != nil {
			return c.errorAt(err, slices.DeleteFunc([]string{"routes", name, key}, func(key string) bool { return key == "" })...)
		}
	}
	for i := range c.Budgets {
		if err := c.checkBudget(i); err != nil {
			return c.errorAt(fmt.Errorf("budget %d: %w", i+1, err), "budgets")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Clients)) {
		if err := c.checkClient(name); err != nil {
			return c.errorAt(err, "clients", name)
		}
	}
	return nil
}

func (c Config) checkBudget(i int) error {
	b := c.Budgets[i]
	if slices.ContainsFunc(c.Budgets[:i], func(other books.Budget) bool { return other.Per == b.Per && other.Period == b.Period }) {
		return fmt.Errorf("an earlier one is also per %.40q, for the same period", b.Per)
	}
	return b.Check()
}

// checkRoute returns the key at fault with the error.
func (c Config) checkRoute(name string) (string, error) {
	r := c.Routes[name]
	if err := events.ValidateID("route", name); err != nil {
		return "", err
	}
	if min(r.MaxConcurrent, r.Limits.RequestsPerMinute, r.Limits.TokensPerMinute) < 0 || min(r.IdleTimeout, r.AttemptTimeout, r.FirstChunkTimeout, r.Cooldown) < 0 {
		return "", errNegative
	}
	if r.AllowEmpty != "" && r.AllowEmpty != afterToolResult {
		return "allowEmpty", errors.New("want " + afterToolResult + ", or leave it out")
	}
	if key, err := c.checkReplay(r); err != nil {
		return key, err
	}
	policy, err := r.Retry.policy()
	if err != nil {
		return "retry", err
	}
	if err := c.checkFallback(name, r.Fallback, policy); err != nil {
		return "fallback", err
	}
	if err := c.checkFallback(name, r.EmbeddingFallback, policy); err != nil {
		return "embeddingFallback", err
	}
	if r.Cooldown > 0 && len(r.Fallback)+len(r.EmbeddingFallback)+len(r.Pool) == 0 && !c.isFallback(name) {
		return "cooldown", errors.New("a cooldown sends calls to the fallback, and this route has none")
	}
	if r.dialect() == replayer.Dialect {
		return "", nil
	}
	if _, ok := adapters[r.dialect()]; !ok {
		return "dialect", fmt.Errorf("unknown dialect %.40q: want one of %v", r.Dialect, append(slices.Sorted(maps.Keys(adapters)), replayer.Dialect))
	}
	if key, err := r.checkEndpoint(); err != nil {
		return key, err
	}
	return "pool", r.checkPool()
}

// checkEndpoint checks where a route of a known dialect sends its requests, and with what. It returns the key at fault with the error.
func (r Route) checkEndpoint() (string, error) {
	if r.APIKeyEnv != "" && !variableName.MatchString(r.APIKeyEnv) {
		return "apiKeyEnv", errors.New("give the name of the variable that holds the key, such as OPENAI_API_KEY, with no $")
	}
	if err := r.Price.Check(); err != nil {
		return "price", err
	}
	if r.APIKeyEnv != "" && r.APIKeyFile != "" {
		return "apiKeyFile", errors.New("give apiKeyEnv or apiKeyFile, not both")
	}
	if _, err := adapters[r.dialect()](llm.Endpoint{BaseURL: r.BaseURL}); err != nil {
		return "baseURL", err
	}
	anyValue := func(string) string { return "any value" }
	tokens, err := r.expandMCPTokens(anyValue)
	if err != nil {
		return "mcpTokens", err
	}
	if _, err := adapters[r.dialect()](llm.Endpoint{BaseURL: r.BaseURL, MCPTokens: tokens}); err != nil {
		return "mcpTokens", err
	}
	headers, _, err := r.expandHeaders(anyValue)
	if err != nil {
		return "headers", err
	}
	_, err = adapters[r.dialect()](llm.Endpoint{BaseURL: r.BaseURL, Headers: headers})
	return "headers", err
}

func (c Config) checkFallback(name string, chain []string, policy retry.Policy) error {
	if len(chain) > 0 && policy.MaxRetries == retry.Unlimited {
		return errors.New("the always preset never gives up, so a fallback would never be tried")
	}
	for i, next := range chain {
		if _, ok := c.Routes[next]; !ok {
			return fmt.Errorf("there is no route %q", next)
		}
		if next == name || slices.Contains(chain[:i], next) {
			return fmt.Errorf("route %q would be tried twice", next)
		}
	}
	return nil
}

func (c Config) isFallback(name string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(c.Routes)), func(r Route) bool { return slices.Contains(r.Fallback, name) })
}

func (r Retry) policy() (retry.Policy, error) {
	p := retry.Normal()
	if r.Preset != "" {
		var err error
		if p, err = retry.Preset(strings.ToLower(r.Preset)); err != nil {
			return p, err
		}
	}
	setMs := func(field *int64, d *time.Duration) {
		if d != nil {
			*field = d.Milliseconds()
		}
	}
	setMs(&p.InitialDelayMs, r.InitialDelay)
	setMs(&p.MaxDelayMs, r.MaxDelay)
	setMs(&p.MaxRetryAfterMs, r.MaxRetryAfter)
	// One end of the curve that is given moves the preset's other end out of its way.
	if r.MaxDelay == nil {
		p.MaxDelayMs = max(p.MaxDelayMs, p.InitialDelayMs)
	} else if r.InitialDelay == nil {
		p.InitialDelayMs = min(p.InitialDelayMs, p.MaxDelayMs)
	}
	if r.MaxRetries != nil {
		p.MaxRetries = *r.MaxRetries
	}
	if r.Jitter != nil {
		p.Jitter = *r.Jitter
	}
	if r.RetryOn != nil {
		p.RetryOn = r.RetryOn
	}
	if r.MaxAttemptsOn != nil {
		p.MaxAttemptsOn = r.MaxAttemptsOn
	}
	if r.DropImagesOn413 != nil {
		p.DropImagesOn413 = *r.DropImagesOn413
	}
	return p, p.Validate()
}
