package config

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/llmbus/llmbus/internal/keyfile"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/caller"
)

// poolCooldown is how long a member that failed is passed over, unless the route has a cooldown.
const poolCooldown = 10 * time.Second

// Member is one entry of a route's pool. What it leaves out is the route's.
type Member struct {
	Name       string            `yaml:"name"`
	APIKeyEnv  string            `yaml:"apiKeyEnv"`
	APIKeyFile string            `yaml:"apiKeyFile"`
	BaseURL    string            `yaml:"baseURL"`
	Headers    map[string]string `yaml:"headers"`
	Weight     *int              `yaml:"weight"`
}

// on returns the route as one member serves it.
func (r Route) on(m Member) Route {
	if m.APIKeyEnv != "" || m.APIKeyFile != "" {
		r.APIKeyEnv, r.APIKeyFile = m.APIKeyEnv, m.APIKeyFile
	}
	headers := map[string]string{}
	for _, given := range []map[string]string{r.Headers, m.Headers} {
		for name, value := range given {
			headers[strings.ToLower(name)] = value
		}
	}
	r.BaseURL, r.Headers, r.Pool = cmp.Or(m.BaseURL, r.BaseURL), headers, nil
	return r
}

// memberName returns what the log calls a member. It holds no part of a key, even of one that was pasted in the wrong place.
func (r Route) memberName(i int) string {
	m := r.Pool[i]
	var parts []string
	if m.APIKeyEnv != "" && !looksLikeKey(m.APIKeyEnv) {
		parts = append(parts, m.APIKeyEnv)
	}
	if m.APIKeyFile != "" {
		parts = append(parts, filepath.ToSlash(m.APIKeyFile))
	}
	if base, err := url.Parse(strings.TrimSpace(m.BaseURL)); err == nil && base.Host != "" {
		parts = append(parts, base.Host)
	}
	return cmp.Or(m.Name, strings.Join(parts, "@"), strconv.Itoa(i+1))
}

func (r Route) checkPool() error {
	var names []string
	for i, m := range r.Pool {
		name := r.memberName(i)
		_, err := r.on(m).checkEndpoint()
		switch {
		case err != nil:
		case m.Weight != nil && *m.Weight < 0:
			err = errNegative
		case slices.Contains(names, name):
			err = fmt.Errorf("another member is called %q too: give each a name", name)
		case m.Name != "":
			err = events.ValidateID("member", m.Name)
		}
		if err != nil {
			return fmt.Errorf("member %d: %w", i+1, err)
		}
		names = append(names, name)
	}
	return nil
}

// WithLogger returns the configuration, whose routes will tell logger what becomes of their key files.
func (c Config) WithLogger(logger *slog.Logger) Config {
	c.logger = logger
	return c
}

// connect gives a route its adapter, or its pool.
func (c Config) connect(route *caller.Route, name string, getenv func(string) string) error {
	r := c.Routes[name]
	if len(r.Pool) == 0 {
		only, key, err := c.buildMember(name, r, getenv)
		if err != nil {
			return c.errorAt(err, "routes", name, key)
		}
		route.Adapter, route.Unusable = only.Adapter, only.Unusable
		return nil
	}
	for i, m := range r.Pool {
		member, _, err := c.buildMember(name, r.on(m), getenv)
		if err != nil {
			return c.errorAt(fmt.Errorf("member %d: %w", i+1, err), "routes", name, "pool")
		}
		member.Name, member.Weight = r.memberName(i), *cmp.Or(m.Weight, new(1))
		route.Pool = append(route.Pool, member)
	}
	// What has no session to choose by takes the first member that has a key.
	first := route.Pool[max(slices.IndexFunc(route.Pool, func(m caller.Member) bool { return m.Unusable == nil }), 0)]
	route.Adapter, route.Unusable, route.Cooldown = first.Adapter, first.Unusable, cmp.Or(r.Cooldown, poolCooldown)
	return nil
}

// buildMember is the one place that reads keys. It returns the key of the file that is at fault with the error.
func (c Config) buildMember(name string, r Route, getenv func(string) string) (m caller.Member, _ string, err error) {
	m.BaseURL = r.BaseURL
	endpoint := llm.Endpoint{
		BaseURL: r.BaseURL, APIKeyEnv: r.APIKeyEnv, APIKeyFile: r.APIKeyFile, Models: c.Models, Price: r.Price,
		IdleTimeout: r.IdleTimeout, AttemptTimeout: r.AttemptTimeout,
		ThinkTags: r.ThinkTags, AllowEmptyAfterToolResult: r.AllowEmpty == afterToolResult,
	}
	if endpoint.Headers, endpoint.Secrets, err = r.expandHeaders(getenv); err != nil {
		return m, "headers", err
	}
	if endpoint.MCPTokens, err = r.expandMCPTokens(getenv); err != nil {
		return m, "mcpTokens", err
	}
	build := func(key string) (llm.Adapter, error) {
		keyed := endpoint
		keyed.APIKey = key
		return adapters[r.dialect()](keyed)
	}
	if r.APIKeyFile != "" {
		m.Adapter, err = keyfile.Open(c.resolve(r.APIKeyFile), build, cmp.Or(c.logger, slog.Default()))
		return m, "apiKeyFile", withoutPastedKey(err, r.APIKeyFile)
	}
	var key string
	if r.APIKeyEnv != "" {
		if key = strings.TrimSpace(getenv(r.APIKeyEnv)); key == "" {
			m.Unusable = llm.Failf(llm.CodeMissingCredential, "route %s needs a key in the variable %s, which is not set where the caller runs", name, shown(r.APIKeyEnv, "apiKeyEnv"))
		}
	}
	m.Adapter, err = build(key)
	return m, "apiKeyEnv", err // all else has been checked
}

// withoutPastedKey keeps an error from quoting a path that looks like the secret itself.
func withoutPastedKey(err error, path string) error {
	if err != nil && !strings.ContainsAny(path, `/\`) && len(path) >= 24 && strings.ContainsAny(path, "0123456789") {
		return errors.New("the file that it names cannot be used: give the path of a file that holds the secret")
	}
	return err
}
