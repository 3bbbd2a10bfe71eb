package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/pkg/events"
)

var (
	urlCredentials = regexp.MustCompile(`(^|,|//)[^,/]*@`)
	plainWord      = regexp.MustCompile(`^[\w@%+=:,./` + regexp.QuoteMeta(string(filepath.Separator)) + `-]+$`)
)

// commandLine returns a command for a person to paste into a shell, less any password in the URL of --nats.
func commandLine(args ...string) string {
	line := "llmbus"
	for i, word := range args {
		if i > 0 && args[i-1] == "--nats" {
			word = urlCredentials.ReplaceAllString(word, "$1")
		}
		if !plainWord.MatchString(word) {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		line += " " + word
	}
	return line
}

// firstCall returns a command that makes a call on this bus, from any directory. It holds no credentials.
func (s settings) firstCall() string {
	words := []string{"call"}
	if s.natsURL != "" {
		words = append(words, "--nats", s.natsURL)
	} else if dir, err := filepath.Abs(s.DataDir); err == nil {
		words = append(words, "--data", dir)
	}
	if s.Domain != "" {
		words = append(words, "--nats-domain", s.Domain)
	}
	if s.Namespace != string(events.DefaultNamespace) {
		words = append(words, "--namespace", s.Namespace)
	}
	return commandLine(append(words, "Hello")...)
}

// diffCommandLine returns the command that compares a rerun, with the flags that found its bus.
func diffCommandLine(c *cli.Context, name string) string {
	words := []string{"diff"}
	for _, flag := range busFlags() {
		flagName := flag.Names()[0]
		value := c.String(flagName)
		fromVariable := slices.ContainsFunc(flag.(*cli.StringFlag).EnvVars, func(v string) bool { return os.Getenv(v) == value })
		if flagName == "config" && c.IsSet("nats") || value == "" || fromVariable {
			continue
		}
		words = append(words, "--"+flagName, value)
	}
	return console.Text(commandLine(append(words, name)...))
}
