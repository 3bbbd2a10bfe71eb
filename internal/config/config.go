// Package config reads llmbus's configuration file and turns it into routes.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"
	"github.com/goccy/go-yaml"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/models"
)

const maxFileBytes = 1 << 20

// Config is the configuration file.
type Config struct {
	DefaultRoute string           `yaml:"defaultRoute"`
	Routes       map[string]Route `yaml:"routes"`
	Models       models.Table     `yaml:"models"`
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
	if err := checkKeys(source); err != nil {
		return Config{}, c.explain(err)
	}
	if !errors.Is(documents.Decode(&second), io.EOF) {
		return Config{}, fmt.Errorf("%s: want one YAML document, with no --- inside it", path)
	}
	return c, c.check()
}

// resolve returns a path from the file as seen from the file's own folder.
func (c Config) resolve(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(c.path), path)
}
