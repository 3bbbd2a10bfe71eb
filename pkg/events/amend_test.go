package events

import (
	"bytes"
	"reflect"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/pkg/llm"
)

func TestAmendRevisesAndAppends(t *testing.T) {
	asking := llm.Message{Role: llm.RoleAssistant, Content: []llm.Block{{Type: llm.BlockToolCall, ID: "c", Name: "f"}}}
	answer := llm.Message{Role: llm.RoleAssistant, Content: []llm.Block{llm.Text("a")}}
	original := func() history { return history{llm.User(llm.Text("q")), asking, llm.ToolResult("c", llm.Text("ok"))} }
	state := State{Header: &Header{}, history: original()}
	before := state.History()
	submit := func(revisions ...Revision) ([]Data, error) {
		return state.Submit(Submission{
			Request: Request{CallRef: CallRef{CallID: "next"}}, Messages: []llm.Message{answer, llm.User(llm.Text("more"))}, Amend: true, Revisions: revisions,
		})
	}
	for want, bad := range map[string]Revision{
		"cannot revise message 3": {Index: 3},
		"must stay whole":         {Index: 1, Message: &answer},
	} {
		if _, err := submit(bad); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}

	reworded := llm.User(llm.Text("Q"))
	data, err := submit(Revision{Index: 0, Message: &reworded}, Revision{Index: 2, Blocks: []BlockRevision{{Index: 1, Cache: llm.Cache1h}, {Index: 2}}})
	if err != nil {
		t.Fatal(err)
	}
	for _, d := range data {
		if err := state.Apply(Event{Seq: state.Next, Data: d}); err != nil {
			t.Fatal(err)
		}
	}
	want := []llm.Message{reworded, asking, llm.ToolResult("c", llm.Block{Type: llm.BlockText, Text: "ok", Cache: llm.Cache1h}), answer}
	if got := state.History(); data[0].EventType() != TypeHistoryAmend || !reflect.DeepEqual(got, want) {
		t.Errorf("after %s the history is %+v, want %+v", data[0].EventType(), got, want)
	}
	if !reflect.DeepEqual(history(before), original()) {
		t.Errorf("a history that was handed out has changed: %+v", before)
	}

	log, _ := AppendLines([]byte(`{"type":"session","version":2,"id":"s"}`+"\n"), Event{Data: &HistoryAmend{Messages: []llm.Message{{Role: "nobody"}}}})
	if err := Verify(ReadFile(bytes.NewReader(log))).Err(); err == nil || !strings.Contains(err.Error(), "unknown role") {
		t.Errorf("verifying an invalid message gave %v", err)
	}
}
