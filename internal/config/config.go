// Package config reads llmbus's configuration file and turns it into routes.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/llmbus/llmbus/pkg/llm"
)

const maxFileBytes = 1 << 20

// Config is the configuration file.
type Config struct {
	DefaultRoute string           `yaml:"defaultRoute"`
	Routes       map[string]Route `yaml:"routes"`
	Storage      Storage          `yaml:"storage"`

	path   string // empty if there is no file
	source []byte
}

// Route is one entry under routes.
type Route struct {
	Dialect        string          `yaml:"dialect"`
	BaseURL        string          `yaml:"baseURL"`
	APIKeyEnv      string          `yaml:"apiKeyEnv"`
	Headers        map[string]Text `yaml:"headers"`
	Model          Text            `yaml:"model"`
	IdleTimeout    Duration        `yaml:"idleTimeout"`
	AttemptTimeout Duration        `yaml:"attemptTimeout"`
	MaxConcurrent  Count           `yaml:"maxConcurrent"`
	Retry          Retry           `yaml:"retry"`
	Fallback       []string        `yaml:"fallback"`
	Cooldown       Duration        `yaml:"cooldown"`

	// For the replay dialect.
	Recording string    `yaml:"recording"`
	Match     string    `yaml:"match"`
	Ignore    []Pattern `yaml:"ignore"`
}

// Retry is a preset and what it overrides.
type Retry struct {
	Preset          string           `yaml:"preset"`
	MaxRetries      *Count           `yaml:"maxRetries"`
	InitialDelay    *Duration        `yaml:"initialDelay"`
	MaxDelay        *Duration        `yaml:"maxDelay"`
	Jitter          *float64         `yaml:"jitter"`
	MaxRetryAfter   *Duration        `yaml:"maxRetryAfter"`
	RetryOn         []llm.Code       `yaml:"retryOn"`
	MaxAttemptsOn   map[llm.Code]int `yaml:"maxAttemptsOn"`
	DropImagesOn413 *bool            `yaml:"dropImagesOn413"`
}

// Storage sizes the namespace's streams.
type Storage struct {
	Replicas Count `yaml:"replicas"`
	MaxBytes Size  `yaml:"maxBytes"`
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
	var c, second Config
	source = bytes.ReplaceAll(source, []byte("\r\n"), []byte("\n"))
	documents := yaml.NewDecoder(bytes.NewReader(source), yaml.Strict())
	err = documents.Decode(&c)
	c.path, c.source = path, source
	if err != nil && !errors.Is(err, io.EOF) {
		return Config{}, c.explain(err)
	}
	if !errors.Is(documents.Decode(&second), io.EOF) {
		return Config{}, fmt.Errorf("%s: want one YAML document, with no --- inside it", path)
	}
	return c, c.check()
}

// Resolve returns a path from the file as seen from the file's own folder.
func (c Config) Resolve(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(c.path), path)
}

// Text is a value as it was typed, where YAML would read 1.10 or 007 as a number and lose digits.
type Text string

// UnmarshalYAML implements yaml.NodeUnmarshaler.
func (t *Text) UnmarshalYAML(node ast.Node) error {
	switch node.(type) {
	case *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode:
		*t = Text(scalar(node))
		return nil
	default:
		return yaml.NodeToValue(node, (*string)(t))
	}
}

// Duration is a length of time with its unit, such as 500ms.
type Duration time.Duration

// UnmarshalYAML implements yaml.NodeUnmarshaler.
func (d *Duration) UnmarshalYAML(node ast.Node) error {
	text := scalar(node)
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed < 0 {
		return valueError{node, fmt.Errorf("%.40q is not a duration: give a number and its unit, such as 500ms, 30s, 5m or 1h", text)}
	}
	*d = Duration(parsed)
	return nil
}

// Size is a number of bytes, such as 20GiB.
type Size int64

// UnmarshalYAML implements yaml.NodeUnmarshaler.
func (s *Size) UnmarshalYAML(node ast.Node) error {
	text := scalar(node)
	parsed, err := humanize.ParseBytes(text)
	// The parser drops commas, and would read 1,5GiB as 15GiB.
	if err != nil || int64(parsed) <= 0 || strings.Contains(text, ",") {
		return valueError{node, fmt.Errorf("%.40q is not a size: give one such as 500MiB or 1.5GiB", text)}
	}
	if parsed < 1<<10 {
		return valueError{node, fmt.Errorf("%.40q is %d bytes, which hold no call: give its unit, as in 500MiB or 20GiB", text, parsed)}
	}
	*s = Size(parsed)
	return nil
}

// Count is a whole number that is not negative.
type Count int

// UnmarshalYAML implements yaml.NodeUnmarshaler.
func (c *Count) UnmarshalYAML(node ast.Node) error {
	parsed, err := strconv.ParseUint(scalar(node), 10, 31)
	if err != nil {
		return valueError{node, errors.New(strconv.Quote(scalar(node)) + " is not a whole number from 0 up")}
	}
	*c = Count(parsed)
	return nil
}

func scalar(node ast.Node) string { return strings.TrimSpace(node.GetToken().Value) }
