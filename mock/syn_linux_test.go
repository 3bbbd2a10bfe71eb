package mock_test

import (
	"testing"
	"time"

	"github.com/llmbus/llmbus/mock"
)

func listen(t *testing.T, steps ...mock.Step) *mock.Server {
	t.Parallel()
	s, err := mock.Listen(mock.Config{Script: steps})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// The sleeps are the client's own: a late start, and its backoff.
func TestARefusalWaitsForALateClient(t *testing.T) {
	s, c := listen(t, mock.ConnectionRefused, mock.ConnectionRefused, mock.Success), newClient(t)
	time.Sleep(mock.DefaultRefuseFor + 100*time.Millisecond)
	for range 2 {
		expect(t, c, s, "refused")
		time.Sleep(time.Second)
	}
	expect(t, c, s, "served")
}

func TestWatchReopenAndCloseEndTheWaitForAClient(t *testing.T) {
	s, c := listen(t, mock.ConnectionRefused, mock.Success, mock.ConnectionRefused, mock.Success), newClient(t)
	reopen(t, s)
	expect(t, c, s, "served")
	if a := do(c, newRequest(s.Watch(t.Context()), s, mock.OpenAIChat, "m")); !refused(a.err) {
		t.Errorf("a watched client got %+v", a)
	}
	expect(t, c, s, "served")

	waiting, err := mock.Listen(mock.Config{Script: []mock.Step{mock.ConnectionRefused}})
	if err != nil {
		t.Fatal(err)
	}
	waiting.Close()
	expect(t, c, waiting, "refused")
}
