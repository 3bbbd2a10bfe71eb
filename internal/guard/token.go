package guard

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// NeedsToken reports whether even a loopback port needs a token to keep other users out.
func NeedsToken() bool { return os.Getenv("LLMBUS_AUTH") == "token" || !canNamePeers() }

// Token returns the token for a port: the configured one, or else the
// user's generated one if [NeedsToken]. It generates that on first use.
func Token(configured string) (string, error) {
	if configured != "" || !NeedsToken() {
		return configured, nil
	}
	token, err := ReadToken()
	if errors.Is(err, fs.ErrNotExist) {
		token, err = generateToken()
	}
	if err != nil {
		return "", fmt.Errorf("keep a generated token: %w; or set LLMBUS_TOKEN", err)
	}
	return token, nil
}

// ReadToken returns the user's generated token.
func ReadToken() (string, error) {
	dir, err := tokenDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "token")
	text, err := os.ReadFile(path)
	token := strings.TrimSpace(string(text))
	if err == nil && token == "" {
		err = fmt.Errorf("%s is empty: delete it", path)
	}
	return token, err
}

func tokenDir() (string, error) {
	dir, err := os.UserConfigDir()
	return filepath.Join(dir, "llmbus"), err
}

// generateToken links a complete file into place, so that processes which race agree on one token.
func generateToken() (string, error) {
	dir, _ := tokenDir() // ReadToken has found it
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	draft, err := os.CreateTemp(dir, "token") // readable by this user alone
	if err != nil {
		return "", err
	}
	defer os.Remove(draft.Name())
	_, err = draft.WriteString(rand.Text() + "\n")
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return "", err
	}
	if err := os.Link(draft.Name(), filepath.Join(dir, "token")); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	return ReadToken()
}
