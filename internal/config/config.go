// Package config reads llmbus's configuration file and turns it into routes.
package config

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/llmbus/llmbus/internal/books"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/models"
)

const maxFileBytes = 1 << 20

// Config is the configuration file.
type Config struct {
	DefaultRoute string            `yaml:"defaultRoute"`
	Routes       map[string]Route  `yaml:"routes"`
	Models       models.Table      `yaml:"models"`
	Clients      map[string]Client `yaml:"clients"`
	Budgets      []books.Budget    `yaml:"budgets"`
	Storage      Storage           `yaml:"storage"`

	path   string // empty if there is no file
	source []byte
	logger *slog.Logger
}

// Route is one entry under routes.
type Route struct {
	Dialect        llm.Dialect       `yaml:"dialect"`
	BaseURL        string            `yaml:"baseURL"`
	APIKeyEnv      string            `yaml:"apiKeyEnv"`
	APIKeyFile     string            `yaml:"apiKeyFile"`
	Pool           []Member          `yaml:"pool"`
	Headers        map[string]string `yaml:"headers"`
	MCPTokens      map[string]string `yaml:"mcpTokens"` // by the server's URL
	Model          string            `yaml:"model"`
	Price          *models.Price     `yaml:"price"`
	IdleTimeout    time.Duration     `yaml:"idleTimeout"`
	AttemptTimeout time.Duration     `yaml:"attemptTimeout"`
	MaxConcurrent  int               `yaml:"maxConcurrent"`
	Limits         books.Limits      `yaml:"limits"`
	Retry          Retry             `yaml:"retry"`
	Fallback       []string          `yaml:"fallback"`
	Cooldown       time.Duration     `yaml:"cooldown"`
	ThinkTags      bool              `yaml:"thinkTags"`
	AllowEmpty     string            `yaml:"allowEmpty"` // "after-tool-result", or empty for never

	FirstChunkTimeout time.Duration `yaml:"firstChunkTimeout"`
	EmbeddingFallback []string      `yaml:"embeddingFallback"`

	// For the replay dialect.
	Recording string   `yaml:"recording"`
	Match     string   `yaml:"match"`
	Ignore    []string `yaml:"ignore"`
	Speed     float64  `yaml:"speed"`
}

// afterToolResult is the one value of Route.AllowEmpty.
const afterToolResult = "after-tool-result"

// Retry is a preset and what it overrides.
type Retry struct {
	Preset          string           `yaml:"preset"`
	MaxRetries      *int             `yaml:"maxRetries"`
	InitialDelay    *time.Duration   `yaml:"initialDelay"`
	MaxDelay        *time.Duration   `yaml:"maxDelay"`
	Jitter          *float64         `yaml:"jitter"`
	MaxRetryAfter   *time.Duration   `yaml:"maxRetryAfter"`
	RetryOn         []llm.Code       `yaml:"retryOn"`
	MaxAttemptsOn   map[llm.Code]int `yaml:"maxAttemptsOn"`
	DropImagesOn413 *bool            `yaml:"dropImagesOn413"`
}

// Storage sizes the namespace's streams, and says how long sessions are kept.
type Storage struct {
	Replicas  int              `yaml:"replicas"`
	MaxBytes  int64            `yaml:"maxBytes"`
	Retention retention.Policy `yaml:"retention"`
}

// Load reads a configuration file. With no path, it returns a route for each usual key variable that is set.
func Load(path string, getenv func(string) string) (Config, error) {
	if path == "" {
		return fromEnvironment(getenv), nil
	}
	if info, err := os.Stat(path); err == nil && info.Size() > maxFileBytes {
		return Config{}, fmt.Errorf("%s: a configuration file may have at most %s", path, humanize.IBytes(maxFileBytes))
	}
	source, err := os.ReadFile(path)
	if err != nil {
		return Config{}, fmt.Errorf("read the configuration: %w", err)
	}
	return Parse(path, source)
}

// Parse reads and checks the text of a configuration file. An error names its line.
func Parse(path string, source []byte) (Config, error) {
	source, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), source)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	c := Config{path: path, source: bytes.ReplaceAll(source, []byte("\r\n"), []byte("\n"))}
	file, err := parser.ParseBytes(c.source, 0)
	if err != nil {
		return Config{}, c.explain(err)
	}
	documents := slices.DeleteFunc(file.Docs, func(d *ast.DocumentNode) bool {
		return d.Body == nil || d.Body.Type() == ast.NullType || d.Body.Type() == ast.DirectiveType
	})
	if len(documents) == 0 {
		return c, nil
	}
	if len(documents) > 1 {
		return Config{}, fmt.Errorf("%s: want one YAML document, with no --- inside it", path)
	}
	var decoded Config
	if err := decode(documents[0].Body, &decoded); err != nil {
		return Config{}, c.explain(err)
	}
	decoded.path, decoded.source = c.path, c.source
	return decoded, decoded.Check()
}

func decode(body ast.Node, c *Config) error {
	if err := readScalars(&body, "", reflect.TypeFor[Config]()); err != nil {
		return err
	}
	return yaml.NodeToValue(body, c, yaml.Strict())
}

// Topology returns what provisioning needs of the configuration.
func (c Config) Topology(domain string) topology.Storage {
	return topology.Storage{Domain: domain, Replicas: c.Storage.Replicas, MaxBytes: c.Storage.MaxBytes}
}

// resolve returns a path from the file as seen from the file's own folder.
func (c Config) resolve(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(c.path), path)
}
