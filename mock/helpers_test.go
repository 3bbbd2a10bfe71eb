package mock_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/llmbus/llmbus/mock"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var allDialects = []mock.Dialect{mock.OpenAIChat, mock.OpenAIResponses, mock.Anthropic, mock.Gemini}

func eachDialect(t *testing.T, test func(*testing.T, mock.Dialect)) {
	for _, d := range allDialects {
		t.Run(string(d), func(t *testing.T) { test(t, d) })
	}
}

// newClient returns a client with a connection pool of its own.
func newClient(t *testing.T) *http.Client {
	c := &http.Client{Transport: &http.Transport{}}
	t.Cleanup(c.CloseIdleConnections)
	return c
}

func newRequest(ctx context.Context, s *mock.Server, d mock.Dialect, model string) *http.Request {
	path := map[mock.Dialect]string{
		mock.OpenAIChat: "/v1/chat/completions", mock.OpenAIResponses: "/v1/responses", mock.Anthropic: "/v1/messages",
		mock.Gemini: "/v1beta/models/" + model + ":streamGenerateContent?alt=sse",
	}[d]
	body := `{"model":"` + model + `","stream":true,"stream_options":{"include_usage":true}}`
	r, _ := http.NewRequestWithContext(ctx, http.MethodPost, s.URL+path, strings.NewReader(body))
	return r
}

// answer is all that came back for a request, and the error that ended it.
type answer struct {
	status int
	header http.Header
	body   string
	err    error
}

func do(c *http.Client, r *http.Request) answer {
	resp, err := c.Do(r)
	if err != nil {
		return answer{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, resp.Header, string(body), err}
}

func post(t *testing.T, s *mock.Server, d mock.Dialect, model string) answer {
	return do(newClient(t), newRequest(t.Context(), s, d, model))
}

func ended(t *testing.T, s *mock.Server, n int) mock.Request {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	r, err := s.WaitEnded(ctx, n)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// payloads returns the data lines of a stream.
func payloads(stream string) (data []string) {
	for line := range strings.Lines(stream) {
		if rest, ok := strings.CutPrefix(line, "data:"); ok {
			data = append(data, strings.TrimSpace(rest))
		}
	}
	return data
}

// decode returns as much of a T as data holds.
func decode[T any](data string) (v T) {
	_ = json.Unmarshal([]byte(data), &v)
	return v
}
