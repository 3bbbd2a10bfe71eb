package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/mock"
)

func getWithToken(t *testing.T, url, token string) (status int, body string) {
	t.Helper()
	req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	req.Close = true
	req.Header.Set("Authorization", "Bearer "+token)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(text)
}

func TestServeHasMetricsBehindItsTokenAndThePage(t *testing.T) {
	t.Setenv(tokenVariable, "secret")
	d := newWorkspace(t, mock.Success)
	server, _ := d.serve("--metrics", "127.0.0.1:0")
	gateway, own := server.await(&server.stderr, `ready.* http=(\S+)`)[1], server.await(&server.stderr, ` metrics=(\S+)`)[1]
	d.spawn("call", "hi").exits(0)
	for url, backlog := range map[string]bool{gateway + "/metrics": true, own: false} {
		if status, _ := getWithToken(t, url, "wrong"); status != http.StatusUnauthorized {
			t.Errorf("%s answers a wrong token with %d", url, status)
		}
		// The client may hear of the outcome before its writer does.
		for page := ""; !strings.Contains(page, `llmbus_calls_total{code="OK",route="main"} 1`); {
			var status int
			if status, page = getWithToken(t, url, "secret"); status != http.StatusOK || strings.Contains(page, `service="recorder"`) != backlog {
				t.Fatalf("%s: %d\n%s", url, status, page)
			}
		}
	}
	if _, page := getWithToken(t, gateway, ""); !strings.Contains(page, "<title>llmbus</title>") {
		t.Errorf("the gateway's root is %q", page)
	}
	server.interrupt()
	server.exits(0)
}

func TestCallWithoutServeSendsItsSpansBeforeItEnds(t *testing.T) {
	var exported output
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(&exported, r.Body) }))
	defer collector.Close()
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.URL)
	newWorkspace(t, mock.ServerError, mock.Success).spawn("call", "hi").exits(0)
	if got := exported.String(); strings.Count(got, "llmbus call") != 1 || strings.Count(got, "chat m") != 2 {
		t.Errorf("want the call's span and two attempts' in %q", got)
	}
}
