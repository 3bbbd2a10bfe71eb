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

	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
)

func TestDeleteErasesASessionEverywhere(t *testing.T) {
	const secret = "a secret that must go"
	w, second := newWorld(t, topology.Storage{}, mock.Success, mock.Say(secret)), t.TempDir()
	w.record()
	w.recordIn(second)
	w.ask("other")
	s, err := w.client.Session("s", map[string]string{"customer": secret})
	w.Must(err)
	request := bus.Prompt(secret)
	request.Deadline = time.Now().Add(time.Hour)
	_, err = s.Ask(w.ctx, request)
	w.Must(err)
	w.prune(time.Hour) // puts the labels in the index files

	report, err := s.Delete(w.ctx)
	if err != nil || !report.Overwritten || len(report.Unreached)+len(report.Forks) > 0 {
		t.Errorf("delete = %+v, %v", report, err)
	}
	w.assertGone(secret, second)
	if got := w.ids(bus.SessionFilter{}); w.stored("llmbus.s.*")+w.stored("llmbus-stop.s") != 0 || !slices.Equal(got, []string{"other"}) {
		t.Errorf("sessions = %v, or the stream still has some of s", got)
	}
	if _, err := s.Delete(w.ctx); !errors.Is(err, bus.ErrNoSession) {
		t.Errorf("a second delete: %v, want ErrNoSession", err)
	}
	w.ask("s")
	if history, err := s.History(w.ctx); err != nil || len(history) != 2 {
		t.Errorf("the id's next session has %d messages (%v), want its own 2", len(history), err)
	}
	w.prune(time.Hour)
	w.exact("s", "other")
}

func TestDeleteListsForksAndArchivesThatAreAway(t *testing.T) {
	w, away := inMemory(t), t.TempDir()
	w.record()
	stop := w.recordIn(away)
	_, err := w.session("s").Ask(w.ctx, bus.Prompt(strings.Repeat("large ", 200_000)))
	w.Must(err)
	for _, pair := range [][2]string{{"s", "child"}, {"child", "grandchild"}} {
		_, err := w.session(pair[0]).Fork(w.ctx, bus.ForkOptions{ID: pair[1]})
		w.Must(err)
	}
	stop()
	report, err := w.session("s").Delete(w.ctx)
	if err != nil || !slices.Equal(report.Forks, []string{"child", "grandchild"}) || len(report.Unreached) != 1 {
		t.Errorf("delete = %+v, %v", report, err)
	}
	if left := w.objects(); slices.Contains(left, "s") {
		t.Error("its objects are left")
	}
	w.exact("child", "grandchild")

	w.recordIn(away)
	w.dir = away
	w.file("s")
	if report, err := w.session("s").Delete(w.ctx); err != nil || len(report.Unreached) != 0 {
		t.Errorf("a second delete = %+v, %v", report, err)
	}
	if _, err := os.Stat(filepath.Dir(w.path("s"))); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the other archive's folder: %v", err)
	}
}

func TestDeleteCancelsARunningCall(t *testing.T) {
	w := inMemory(t, mock.Stall)
	w.record()
	call, err := w.session("s").Send(w.ctx, bus.Prompt("hi"))
	w.Must(err)
	w.eventually("the provider has the request", func() bool { return len(w.provider.Requests()) == 1 })
	if report, err := w.session("s").Delete(w.ctx); err != nil || report.Cancelled != call.Ref().CallID {
		t.Errorf("delete = %+v, %v", report, err)
	}
	if _, err := call.Wait(w.ctx); bus.FailureOf(err).Code != llm.CodeAborted {
		t.Errorf("the call ended with %v, want ABORTED", err)
	}
	_, err = w.provider.WaitEnded(w.ctx, 1)
	w.Must(err)
	if got := w.ids(bus.SessionFilter{}); len(got)+w.stored("llmbus.*.*") != 0 {
		t.Errorf("sessions = %v, or the stream is not empty", got)
	}
}
