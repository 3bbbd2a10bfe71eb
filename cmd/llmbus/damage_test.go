package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
)

const dataLoss = "THE NATS STORE HAS LOST DATA"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (p *process) stop() {
	p.t.Helper()
	p.interrupt()
	p.exits(0)
}

// files returns the contents of a session's files, unpacked, by their paths.
func (d workspace) files(session string) map[string][]byte {
	d.t.Helper()
	paths, _ := filepath.Glob(filepath.Join(d.data, "sessions", "*", "*", session, "*"))
	files := map[string][]byte{}
	for _, path := range paths {
		text, err := rig.Unpacked(path)
		must(d.t, err)
		files[path] = text
	}
	return files
}

func (d workspace) block(name string) string {
	return filepath.Join(d.data, "jetstream", "$G", "streams", "llmbus_log", "msgs", name)
}

func succeeding(t *testing.T) workspace {
	return newWorkspace(t, slices.Repeat([]mock.Step{mock.Success}, 200)...)
}

// wantKept checks that every file is valid, and that one of each session's still begins with what was recorded.
func (d workspace) wantKept(before map[string]map[string][]byte) {
	d.t.Helper()
	for session, old := range before {
		kept := false
		for path, text := range d.files(session) {
			d.spawn("verify", path).exits(0)
			for _, recorded := range old {
				kept = kept || bytes.HasPrefix(text, recorded)
			}
		}
		if !kept {
			d.t.Errorf("no file of session %s has what was recorded", session)
		}
	}
}

func TestAStoreThatHasLostItsEnd(t *testing.T) {
	t.Parallel()
	// The cut comes after the request of a's second call, which leaves that call under way.
	cut := func(d workspace) {
		block, err := os.ReadFile(d.block("1.blk"))
		must(d.t, err)
		at := bytes.Index(block, []byte("a's question 2"))
		at += bytes.Index(block[at:], []byte("llm/attempt"))
		must(d.t, os.Truncate(d.block("1.blk"), int64(at)))
	}
	for name, damage := range map[string]func(d workspace, backup string){
		"a block cut short": func(d workspace, _ string) { cut(d) },
		"and sequences used again": func(d workspace, _ string) {
			cut(d)
			must(d.t, os.Remove(d.block("index.db")))
		},
		"an older backup": func(d workspace, backup string) {
			must(d.t, os.RemoveAll(filepath.Join(d.data, "jetstream")))
			must(d.t, os.Rename(backup, filepath.Join(d.data, "jetstream")))
		},
		"an older backup that has grown past the recorder": func(d workspace, backup string) {
			must(d.t, os.RemoveAll(filepath.Join(d.data, "jetstream")))
			must(d.t, os.Rename(backup, filepath.Join(d.data, "jetstream")))
			server, _ := d.serve("--only", "caller,assembler,retrier")
			for range 12 {
				d.spawn("call", "--session", "unseen", "hi").exits(0)
			}
			server.stop()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, backup := succeeding(t), filepath.Join(t.TempDir(), "jetstream")
			for round := 1; round <= 3; round++ {
				server, _ := d.serve()
				for _, session := range []string{"a", "b"} {
					d.spawn("call", "--session", session, fmt.Sprintf("%s's question %d", session, round)).exits(0)
				}
				if round == 3 {
					d.spawn("call", "--session", "gone", "hi").exits(0)
				}
				server.stop()
				if round == 1 {
					must(t, os.CopyFS(backup, os.DirFS(filepath.Join(d.data, "jetstream"))))
				}
				if strings.Contains(server.stderr.String(), dataLoss) {
					t.Fatalf("a false alarm: %s", &server.stderr)
				}
			}
			before := map[string]map[string][]byte{"a": d.files("a"), "b": d.files("b"), "gone": d.files("gone")}
			damage(d, backup)

			server, _ := d.serve()
			server.await(&server.stderr, "ERROR.*"+dataLoss)
			for _, session := range []string{"a", "b", "new"} {
				d.spawn("call", "--session", session, "again").exits(0)
			}
			d.spawn("cancel", "a").exits(1)
			d.spawn("prune", "--older-than", "0s").exits(0)
			server.stop()
			d.wantKept(before)
			for _, session := range []string{"a", "b", "new"} {
				if export := d.spawn("export", session).exits(0).stdout.String(); !strings.Contains(export, "again") {
					t.Errorf("the export of %s lacks its last call", session)
				}
			}
			if strings.Contains(name, "grown") && len(d.files("unseen")) != 1 {
				t.Error("a session at positions that were used again was not recorded")
			}
			if again := d.spawn("sessions").exits(0); strings.Contains(again.stderr.String(), dataLoss) {
				t.Errorf("the loss is reported again: %s", &again.stderr)
			}
		})
	}
}

func TestAStoreThatHasLostABlockInTheMiddle(t *testing.T) {
	t.Parallel()
	d := succeeding(t)
	server, _ := d.serve()
	exists := func(name string) bool {
		_, err := os.Stat(d.block(name))
		return err == nil
	}
	fillers := 0
	fillUntil := func(block string) {
		for ; !exists(block); fillers++ {
			d.pipe(strings.Repeat("x", 700<<10), "call", "--session", fmt.Sprint("filler", fillers), "-").exits(0)
		}
	}
	call := func(sessions ...string) {
		for _, session := range sessions {
			d.spawn("call", "--session", session, "hi").exits(0)
		}
	}
	call("gap", "short", "whole")
	fillUntil("2.blk")
	call("gap", "short", "gone", "headless")
	fillUntil("3.blk")
	call("gap", "whole", "headless")
	server.stop()
	before := map[string]map[string][]byte{}
	for _, session := range []string{"gap", "short", "whole", "gone", "headless"} {
		before[session] = d.files(session)
	}
	must(t, os.Remove(d.block("2.blk")))

	server, _ = d.serve()
	server.await(&server.stderr, "ERROR.*"+dataLoss)
	call("short", "whole", "new")
	for _, session := range []string{"gap", "headless"} {
		for _, command := range [][]string{{"call", "--session", session, "again"}, {"cancel", session}} {
			if p := d.spawn(command[0], command[1:]...).exits(1); !strings.Contains(p.stderr.String(), "cannot be read") {
				t.Errorf("%v: %s", command, &p.stderr)
			}
		}
		d.spawn("fork", session, "--id", session+"-fork").exits(0)
		call(session + "-fork")
	}
	d.spawn("prune", "--older-than", "0s").exits(0)
	for _, want := range before["gap"] {
		if got := d.spawn("export", "gap").exits(0).stdout.String(); got != string(want) {
			t.Errorf("the export of the session with a gap has %d bytes, want its file's %d", len(got), len(want))
		}
	}
	server.stop()
	d.wantKept(before)
}
