package llm_test

import (
	"io"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/pkg/llm"
)

func TestBaseURLAsPeopleTypeIt(t *testing.T) {
	const vertex = "https://v.test/v1/projects/p/locations/l/publishers/"
	const stream = ":streamGenerateContent?alt=sse"
	for _, c := range []struct {
		dialect
		want      string
		spellings []string
	}{
		{chat, "https://api.openai.com/v1/chat/completions", []string{"", "https://api.openai.com", " HTTPS://API.openai.com:443/v1/ \n", "https://api.openai.com/v1/chat/completions/"}},
		{chat, "http://h.test:8/chat/completions", []string{"http://h.test:8", "http://h.test:8/#fragment"}},
		{chat, "https://h.test/openai/deployments/d/chat/completions?api-version=1", []string{"https://h.test/openai/deployments/d/chat/completions?api-version=1"}},
		{responses, "https://api.openai.com/v1/responses", []string{"", "https://api.openai.com/v1/responses"}},
		{claude, "https://api.anthropic.com/v1/messages", []string{"", "https://api.anthropic.com/", "https://api.anthropic.com/v1", "https://api.anthropic.com/v1/messages"}},
		{claude, vertex + "anthropic/models/m:streamRawPredict", []string{vertex + "anthropic", vertex + "anthropic/models/x:rawPredict"}},
		{google, "https://generativelanguage.googleapis.com/v1beta/models/m" + stream, []string{
			"", "https://generativelanguage.googleapis.com/v1beta/", "https://generativelanguage.googleapis.com/v1beta/models",
			"https://generativelanguage.googleapis.com/v1beta/models/x:generateContent?alt=json",
		}},
		{google, "https://h.test/v1/models/m" + stream, []string{"https://h.test/v1"}},
		{google, vertex + "google/models/m" + stream, []string{vertex + "google"}},
	} {
		issuer := c.open(t, llm.Endpoint{BaseURL: c.spellings[0]}).Issuer()
		for _, baseURL := range c.spellings {
			equal(t, "URL from "+baseURL, c.sendTo(t, baseURL, hello).URL.String(), c.want)
			equal(t, "issuer from "+baseURL, c.open(t, llm.Endpoint{BaseURL: baseURL}).Issuer(), issuer)
		}
	}
}

func TestIssuerIsDialectURLAndKeyVariable(t *testing.T) {
	seen := map[string]bool{}
	for _, d := range dialects {
		for _, e := range []llm.Endpoint{{BaseURL: nowhere}, {BaseURL: nowhere + "/other"}, {BaseURL: nowhere, APIKeyEnv: "KEY"}} {
			issuer := d.open(t, e).Issuer()
			if seen[issuer] || strings.Contains(issuer, "provider.test") {
				t.Errorf("issuer %s is repeated, or reveals its URL", issuer)
			}
			seen[issuer] = true
			e.APIKey = "a rotated key"
			equal(t, "issuer after a change of key", d.open(t, e).Issuer(), issuer)
		}
	}
}

func TestBadEndpointIsNamed(t *testing.T) {
	for _, c := range []struct {
		llm.Endpoint
		want string
	}{
		{llm.Endpoint{BaseURL: "localhost:8080/v1"}, "baseURL"},
		{llm.Endpoint{BaseURL: "ftp://user:secret@h.test"}, "baseURL"},
		{llm.Endpoint{BaseURL: "http://user:secret@h.test:port"}, "baseURL"},
		{llm.Endpoint{BaseURL: "http://h.test?secret=%zz"}, "baseURL has a query"},
		{llm.Endpoint{APIKey: "secret\nsecret", APIKeyEnv: "MY_KEY"}, "MY_KEY"},
		{llm.Endpoint{APIKey: "“secret”"}, "API key"},
		{llm.Endpoint{Headers: map[string]string{"X-Key: secret": ""}}, `"X-Key"`},
		{llm.Endpoint{Headers: map[string]string{"X-Key": "secret\r\nX-More: 1"}}, "X-Key"},
		{llm.Endpoint{Headers: map[string]string{"Content-Length": "1"}}, "Content-Length"},
		{llm.Endpoint{IdleTimeout: -1}, "idleTimeout"},
	} {
		for _, d := range dialects {
			adapter, err := d.new(c.Endpoint)
			if adapter != nil || err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "secret") {
				t.Errorf("%s: %+v gives %v; want an error that names %s and no secret", d.name, c.Endpoint, err, c.want)
			}
		}
	}
}

func TestHeaders(t *testing.T) {
	t.Setenv("LLMBUS_TEST_KEY", " from-env\r\n")
	type headers = map[string]string
	for _, c := range []struct {
		dialect
		llm.Endpoint
		want headers
	}{
		{chat, llm.Endpoint{APIKey: " k\n"}, headers{"Authorization": "Bearer k", "Api-Key": "", "Content-Type": "application/json"}},
		{chat, llm.Endpoint{APIKeyEnv: "LLMBUS_TEST_KEY"}, headers{"Authorization": "Bearer from-env"}},
		{chat, llm.Endpoint{}, headers{"Authorization": ""}},
		{chat, llm.Endpoint{BaseURL: "http://u:p@h.test"}, headers{"Authorization": "Basic dTpw"}},
		{chat, llm.Endpoint{BaseURL: "http://h.test?api-version=1", APIKey: "k"}, headers{"Api-Key": "k"}},
		{responses, llm.Endpoint{BaseURL: "https://r.openai.azure.com/openai/v1", APIKey: "k"}, headers{"Api-Key": "k"}},
		{responses, llm.Endpoint{BaseURL: "https://r.openai.azure.com/openai/v1", APIKey: "eyJ.t"}, headers{"Api-Key": "", "Authorization": "Bearer eyJ.t"}},
		{claude, llm.Endpoint{APIKey: "k"}, headers{"X-Api-Key": "k", "Anthropic-Version": "2023-06-01", "Authorization": ""}},
		{claude, llm.Endpoint{BaseURL: "https://openrouter.ai/api", APIKey: "k"}, headers{"X-Api-Key": "", "Authorization": "Bearer k"}},
		{claude, llm.Endpoint{APIKey: "k", Headers: headers{"anthropic-version": "new", "x-api-key": ""}}, headers{"Anthropic-Version": "new", "X-Api-Key": ""}},
		{google, llm.Endpoint{APIKey: "k"}, headers{"X-Goog-Api-Key": "k"}},
		{google, llm.Endpoint{APIKey: "ya29.t"}, headers{"X-Goog-Api-Key": "", "Authorization": "Bearer ya29.t"}},
	} {
		p := c.inMemory(t, c.Endpoint, func() io.Reader { return strings.NewReader("") })
		p.ask(t, hello)
		for name, value := range c.want {
			equal(t, string(c.name)+" "+name, p.last().Header.Get(name), value)
		}
	}
	p := serve(t, chat, streamOf(""), func(e *llm.Endpoint) { e.Headers = headers{"Host": "models.test"} })
	p.ask(t, hello)
	equal(t, "host", p.last().Host, "models.test")
}

func TestMissingKeySendsNothing(t *testing.T) {
	t.Setenv("LLMBUS_TEST_KEY", " ")
	p := serve(t, chat, streamOf(""), func(e *llm.Endpoint) { e.APIKey, e.APIKeyEnv = "", "LLMBUS_TEST_KEY" })
	p.ask(t, hello).wantFailure(t, llm.CodeMissingCredential, "LLMBUS_TEST_KEY")
	equal(t, "requests", p.count(), 0)
}
