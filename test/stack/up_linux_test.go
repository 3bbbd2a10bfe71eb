package stack

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/rig"
)

func TestComposeAnswersAsShipped(t *testing.T) {
	t.Parallel()
	l := layout{copies: map[string]int{}}
	for _, service := range services {
		l.copies[service] = 1
	}
	s := up(t, l)
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	fetch := func(method, path, token, body string) (int, string) {
		req := must(http.NewRequestWithContext(rig.Context(t), method, "http://"+s.addresses["gateway-1:8080"]+path, strings.NewReader(body)))
		req.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}, "X-Llmbus-Session": {"first"}}
		resp, err := client.Do(req)
		check(t, err)
		defer resp.Body.Close()
		return resp.StatusCode, string(must(io.ReadAll(resp.Body)))
	}
	const question = `{"model":"main","messages":[{"role":"user","content":"hello"}]}`
	if status, _ := fetch(http.MethodPost, "/v1/chat/completions", "wrong", question); status != http.StatusUnauthorized {
		t.Errorf("with a wrong token: status %d", status)
	}
	if status, body := fetch(http.MethodPost, "/v1/chat/completions", "local-token", question); status != http.StatusOK {
		t.Fatalf("status %d: %s", status, body)
	}
	if _, metrics := fetch(http.MethodGet, "/metrics", "local-token", ""); !strings.Contains(metrics, "assembler") {
		t.Errorf("the metrics have no backlog of the assembler:\n%s", metrics)
	}
	if list, err := s.llmbus("sessions"); err != nil || !strings.Contains(string(list), "first") {
		t.Errorf("sessions: %s, %v", list, err)
	}
	s.checkFiles([]string{"first"})
}
