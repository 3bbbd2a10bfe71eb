package stack

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// serveFor starts one `llmbus serve` with default settings, and returns the URL of its chat endpoint.
func serveFor(t *testing.T, provider *mock.Server) (s *stack, serve *process, url string) {
	s = newStack(t, layout{single: true})
	serve = s.serveAlone(provider.URL)
	return s, serve, "http://" + s.localize("serve", "127.0.0.1:4280") + "/v1/chat/completions"
}

func post(url, model, prompt string) error {
	body := io.MultiReader(strings.NewReader(`{"model":"`+model+`","messages":[{"role":"user","content":"`), strings.NewReader(prompt), strings.NewReader(`"}]}`))
	response, err := http.Post(url, "application/json", body)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %.300s", response.Status, text)
	}
	return err
}

func TestAKilledServeBuysNoCallForAClientThatIsGone(t *testing.T) {
	t.Parallel()
	const calls = 100
	provider := mock.StartConfig(t, mock.Config{Script: []mock.Step{mock.Stall}, RepeatLast: true})
	s, serve, url := serveFor(t, provider)
	var clients sync.WaitGroup
	for i := range calls {
		clients.Go(func() { _ = post(url, fmt.Sprint("m", i), "hi") })
	}
	must(provider.WaitArrived(t.Context(), calls))
	serve.kill()
	clients.Wait()
	serve.start()
	s.awaitHealth(serve)

	eventually(t, "not every call was aborted", func() error {
		aborted := 0
		for _, call := range s.readStream(&findings{}) {
			for _, outcome := range call.outcomes {
				if failed, ok := outcome.(*events.Failed); ok && failed.Failure.Code == llm.CodeAborted {
					aborted++
				}
			}
		}
		if aborted != calls {
			return fmt.Errorf("%d of %d", aborted, calls)
		}
		return nil
	})
	if n := len(provider.Requests()) - calls; n != 0 {
		t.Errorf("the provider got %d new requests", n)
	}
}

func TestLargeRequestsAllSucceedInBoundedMemory(t *testing.T) {
	prompt := strings.Repeat("word ", 6_000_000)
	cases := []struct{ requests, peakBytes int }{{12, 1.5e9}, {20, 2 << 30}}
	if os.Getenv(modeVariable) != "full" {
		cases = cases[:1]
	}
	for _, c := range cases {
		t.Run(fmt.Sprint(c.requests), func(t *testing.T) {
			provider := mock.StartConfig(t, mock.Config{Script: []mock.Step{mock.Success}, RepeatLast: true, Keep: 1})
			provider.Script("large", mock.Say("one two three").WithPace(300*time.Millisecond)) // so that calls overlap
			_, serve, url := serveFor(t, provider)
			ended := make(chan error, c.requests)
			for range c.requests {
				go func() { ended <- post(url, "large", prompt) }()
			}
			small := 0
			for ; len(ended) < c.requests; small++ {
				check(t, post(url, "small", "hi"))
				time.Sleep(50 * time.Millisecond)
			}
			for range c.requests {
				check(t, <-ended)
			}
			// A small call that queued with the large ones would get through about once for each of them.
			if small < 2*c.requests {
				t.Errorf("only %d small calls were made meanwhile", small)
			}
			_, status, _ := bytes.Cut(must(os.ReadFile(filepath.Join("/proc", fmt.Sprint(serve.cmd.Process.Pid), "status"))), []byte("VmHWM:"))
			var peakKiB int
			must(fmt.Sscan(string(status), &peakKiB))
			t.Logf("peak RSS %d MB, %d small calls", peakKiB<<10/1e6, small)
			if peakKiB<<10 > c.peakBytes {
				t.Errorf("the peak RSS is over %d MB", c.peakBytes/1e6)
			}
		})
	}
}
