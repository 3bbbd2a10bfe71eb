package main

import (
	"path/filepath"
	"regexp"
	"strings"

	"github.com/llmbus/llmbus/pkg/events"
)

var (
	urlCredentials = regexp.MustCompile(`(^|,|://)[^,/]*@`)
	plainWord      = regexp.MustCompile(`^[\w@%+=:,./\\-]+$`)
)

// firstCall returns a command that makes a call on this bus, from any directory. It holds no credentials.
func (s settings) firstCall() string {
	words := []string{"llmbus", "call"}
	if s.natsURL != "" {
		words = append(words, "--nats", urlCredentials.ReplaceAllString(s.natsURL, "$1"))
	} else if dir, err := filepath.Abs(s.DataDir); err == nil {
		words = append(words, "--data", dir)
	}
	if s.Domain != "" {
		words = append(words, "--nats-domain", s.Domain)
	}
	if s.Namespace != string(events.DefaultNamespace) {
		words = append(words, "--namespace", s.Namespace)
	}
	for i, word := range words {
		if !plainWord.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ") + " Hello"
}
