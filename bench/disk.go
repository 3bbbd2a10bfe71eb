package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/pkg/bus"
)

// book is the English text that comes with Go, Newton's Opticks, in pieces of about a token.
var book = sync.OnceValue(func() []string {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	text, readErr := os.ReadFile(filepath.Join(strings.TrimSpace(string(root)), "src", "testdata", "Isaac.Newton-Opticks.txt"))
	if err := errors.Join(err, readErr); err != nil {
		log.Fatal(err)
	}
	return regexp.MustCompile(` ?[A-Za-z]{1,8}|[.,;]`).FindAllString(strings.ReplaceAll(string(text), "\n", " "), -1)
})

func passage(tokens int) []string { return book()[rand.N(len(book())-tokens):][:tokens] }

// diskRow counts all that live streams leave in the data directory, their prompts of 400 tokens included.
func diskRow(ctx context.Context, l *lab) error {
	return errors.Join(diskUse(ctx, l, 50, 200), diskUse(ctx, l, 500, 1500))
}

func diskUse(ctx context.Context, l *lab, clients, calls int) error {
	const model = "prose-200"
	return l.withClient(ctx, deployment{}, func(client *bus.Client, server *child) error {
		seen := drive(ctx, clients, time.Second, upTo(calls), func(ctx context.Context, _ string) ([]time.Duration, error) {
			req := bus.Prompt(strings.Join(passage(400), ""))
			req.Model = model
			_, err := client.NewSession(nil).Ask(ctx, req)
			return nil, err
		})
		_, tokens := readModel(model)
		perToken := func(folder string) float64 {
			return float64(sizeOf(filepath.Join(server.data, folder))) / float64(calls*tokens)
		}
		name := fmt.Sprintf("%s, %d clients: ", model, clients)
		_, lagErr := recorderLag(ctx, server)
		stream, files := perToken("jetstream"), perToken("sessions")+perToken("recorder")
		report(name+"stream", "B/token", stream)
		report(name+"files and index", "B/token", files)
		report(name+"both", "B/token", stream+files)
		_, err := l.llmbus(ctx, "", "prune", "--older-than", "0s", "--data", server.data)
		if err == nil {
			err = awaitCompression(ctx, filepath.Join(server.data, "sessions"))
		}
		report(name+"once pruned", "B/token", perToken("jetstream")+perToken("sessions")+perToken("recorder"))
		return errors.Join(seen.err(), lagErr, err)
	})
}

// awaitCompression returns once no session's file is plain JSON. The recorder compresses them after a prune has returned.
func awaitCompression(ctx context.Context, sessions string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	files, err := filepath.Glob(filepath.Join(sessions, "*", "*", "*", "session.jsonl"))
	for err == nil && len(files) > 0 {
		var content []byte
		if content, err = os.ReadFile(files[0]); err != nil || !strings.HasPrefix(string(content), "{") {
			files = files[1:]
		} else {
			err = backoff.Sleep(ctx, 50*time.Millisecond)
		}
	}
	return err
}

func sizeOf(dir string) (bytes int64) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error { // a file may go meanwhile
		if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
			bytes += info.Size()
		}
		return nil
	})
	return bytes
}
