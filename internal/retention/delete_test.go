package retention_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
)

func TestDeleteErasesASessionEverywhere(t *testing.T) {
	const secret = "a secret that must go"
	w, second := rig.Served(t, topology.Storage{}, mock.Success, mock.Say(secret)), t.TempDir()
	w.Record()
	w.RecordIn(second)
	w.Ask("other")
	s, err := w.Bus.Session("s", map[string]string{"customer": secret})
	w.Must(err)
	request := bus.Prompt(secret)
	request.Deadline = time.Now().Add(time.Hour)
	_, err = s.Ask(w.Ctx, request)
	w.Must(err)
	w.Prune(time.Hour) // puts the labels in the index files

	report, err := s.Delete(w.Ctx)
	if err != nil || !report.Overwritten || len(report.Unreached)+len(report.Forks) > 0 {
		t.Errorf("delete = %+v, %v", report, err)
	}
	assertGone(w, secret, second)
	if got := w.IDs(bus.SessionFilter{}); w.Stored("llmbus.s.*")+w.Stored("llmbus-stop.s") != 0 || !slices.Equal(got, []string{"other"}) {
		t.Errorf("sessions = %v, or the stream still has some of s", got)
	}
	if _, err := s.Delete(w.Ctx); !errors.Is(err, bus.ErrNoSession) {
		t.Errorf("a second delete: %v, want ErrNoSession", err)
	}
	w.Ask("s")
	if history, err := s.History(w.Ctx); err != nil || len(history) != 2 {
		t.Errorf("the id's next session has %d messages (%v), want its own 2", len(history), err)
	}
	w.Prune(time.Hour)
	w.Exact("s", "other")
}

func TestDeleteListsForksAndArchivesThatAreAway(t *testing.T) {
	w, away := rig.InMemory(t), t.TempDir()
	w.Record()
	stop := w.RecordIn(away)
	_, err := w.Session("s").Ask(w.Ctx, bus.Prompt(strings.Repeat("large ", 200_000)))
	w.Must(err)
	for _, pair := range [][2]string{{"s", "child"}, {"child", "grandchild"}} {
		_, err := w.Session(pair[0]).Fork(w.Ctx, bus.ForkOptions{ID: pair[1]})
		w.Must(err)
	}
	stop()
	report, err := w.Session("s").Delete(w.Ctx)
	if err != nil || !slices.Equal(report.Forks, []string{"child", "grandchild"}) || len(report.Unreached) != 1 {
		t.Errorf("delete = %+v, %v", report, err)
	}
	if left := objects(w); slices.Contains(left, "s") {
		t.Error("its objects are left")
	}
	w.Exact("child", "grandchild")

	w.RecordIn(away)
	w.Data = away
	w.File("s")
	if report, err := w.Session("s").Delete(w.Ctx); err != nil || len(report.Unreached) != 0 {
		t.Errorf("a second delete = %+v, %v", report, err)
	}
	if _, err := os.Stat(filepath.Dir(w.Path("s"))); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the other archive's folder: %v", err)
	}
}

func TestDeleteCancelsARunningCall(t *testing.T) {
	w := rig.InMemory(t, mock.Stall)
	w.Record()
	call, err := w.Session("s").Send(w.Ctx, bus.Prompt("hi"))
	w.Must(err)
	w.Eventually("the provider has the request", func() bool { return len(w.Provider.Requests()) == 1 })
	if report, err := w.Session("s").Delete(w.Ctx); err != nil || report.Cancelled != call.Ref().CallID {
		t.Errorf("delete = %+v, %v", report, err)
	}
	if _, err := call.Wait(w.Ctx); bus.FailureOf(err).Code != llm.CodeAborted {
		t.Errorf("the call ended with %v, want ABORTED", err)
	}
	_, err = w.Provider.WaitEnded(w.Ctx, 1)
	w.Must(err)
	if got := w.IDs(bus.SessionFilter{}); len(got)+w.Stored("llmbus.*.*") != 0 {
		t.Errorf("sessions = %v, or the stream is not empty", got)
	}
}

func TestDeleteTellsSubAgentsFromForks(t *testing.T) {
	w := rig.Served(t, topology.Storage{InMemory: true}, mock.CallTool("billing", `{"task":"See to it."}`), mock.Say("settled"), mock.Say("done"))
	w.Record()
	s := w.Session("s")
	_, err := bus.Agent{Tools: []bus.Tool{bus.Agent{Name: "billing"}.AsTool("")}}.Run(w.Ctx, s, bus.Prompt("Hello."))
	w.Must(err)
	_, err = s.Fork(w.Ctx, bus.ForkOptions{ID: "fork"})
	w.Must(err)
	report, err := s.Delete(w.Ctx)
	if err != nil || !slices.Equal(report.Forks, []string{"fork"}) || len(report.SubAgents) != 1 {
		t.Errorf("delete = %+v, %v", report, err)
	}
}
