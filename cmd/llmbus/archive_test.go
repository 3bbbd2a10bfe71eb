package main

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/recorder"
)

func TestASessionFromCallToDelete(t *testing.T) {
	d := newWorkspace(t, mock.PartialDisconnect, mock.Success, mock.AuthError)
	prints := d.prints
	d.spawn("call", "--session", "good", "--label", "team=a", "hi").exits(0)
	path := recorder.Path(d.data, events.DefaultNamespace, "good")
	file, err := rig.Unpacked(path)
	if err != nil || prints("assistant/message", "export", "good") != string(file) {
		t.Fatalf("right after the call, the file is not the export (%v)", err)
	}
	d.spawn("call", "--session", "bad", "hi").exits(1)

	prints(`^SESSION .*\nbad .* failed:AUTH +1 +0 .*\ngood .* succeeded +1 +1 .*\n$`, "sessions")
	prints(`^SESSION .*\nbad .*\n$`, "sessions", "--failed", "--since", "1h", "--route", "main")
	prints(`^TEAM +ROUTE +CALLS .* COST\na +main +1 +0 +1 .* unknown\n\(none\) +main +1 +1 +0 .* \$0.00\n\(total\) +2 +1 +1 .* unknown\n$`, "usage", "--by", "team, route")
	prints(`^\{"team":"a","calls":1,.*\}\n$`, "usage", "--by", "team", "--json", "--label", "team=a", "--route", "main", "--since", "1h")
	prints(`^$`, "usage", "--by", "day", "--until", "2001-01-01")
	prints(`^$`, "sessions", "--until", "2001-01-01")
	var summary bus.Summary
	if err := json.Unmarshal([]byte(prints("", "sessions", "--json", "--label", "team=a")), &summary); err != nil || summary.ID != "good" {
		t.Errorf("sessions --json = %+v (%v)", summary, err)
	}

	prints("^pruned 0 sessions", "prune", "--older-than", "7d")
	prints("^pruned 2 sessions", "prune", "--older-than", "0s")
	prints("good .* succeeded,pruned", "sessions")
	prints("TRANSPORT", "explain", "good")
	if prints("", "export", "good") != string(file) {
		t.Error("the pruned session's export is not its file")
	}
	if refused := d.spawn("call", "--session", "good", "again").exits(1); !strings.Contains(refused.stderr.String(), "pruned") {
		t.Errorf("a call on a pruned session said: %s", &refused.stderr)
	}

	fork := strings.TrimSpace(prints("", "fork", "good"))
	prints("(?s)^deleted session good\n.*fork "+fork+" holds a copy\n$", "delete", "good")
	if _, err := os.Stat(path); !os.IsNotExist(err) {
		t.Errorf("the deleted session's file: %v", err)
	}
	d.spawn("export", "good").exits(2)
	d.spawn("delete", "good").exits(2)
}

func TestArchiveCommandsNameBadInput(t *testing.T) {
	d := newWorkspace(t)
	for args, want := range map[string]string{
		"prune":                          "needs --older-than",
		"prune --older-than 30":          "its unit",
		"prune --older-than 1d s1":       "no argument",
		"sessions --since yesterday":     "--since",
		"sessions --since 1h --until 2h": "comes before",
		"sessions --slower-than fast":    "--slower-than",
		"sessions --limit 0":             "--limit",
		"export ../s1":                   "neither a session id nor a file",
		"delete":                         "one argument",
	} {
		words := strings.Fields(args)
		if said := d.spawn(words[0], words[1:]...).exits(2).stderr.String(); !strings.Contains(said, want) {
			t.Errorf("%s said %q, want %q in it", args, said, want)
		}
	}
}
