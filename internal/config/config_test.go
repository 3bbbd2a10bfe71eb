package config_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding/unicode"

	"github.com/llmbus/llmbus/internal/config"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/caller"
)

const clean = `defaultRoute: main
routes:
  main:
    dialect: openai-chat
    baseURL: https://provider.test/v1
    apiKeyEnv: MAIN_KEY
    model: m
    idleTimeout: 5m
    maxConcurrent: 100
    retry: {preset: claude-code, maxRetries: 3, initialDelay: 1m, jitter: 0, maxRetryAfter: 90s}
    fallback: [backup]
    cooldown: 30s
  backup: {dialect: anthropic, apiKeyEnv: BACKUP_KEY, model: b}
storage: {replicas: 3, maxBytes: 20GiB}
`

func build(t *testing.T, text string) (config.Config, caller.Routes) {
	t.Helper()
	c, err := config.Parse("llmbus.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	routes, err := c.Build(func(name string) string { return map[string]string{"MAIN_KEY": "sk-main\n"}[name] })
	if err != nil {
		t.Fatal(err)
	}
	return c, routes
}

func TestValues(t *testing.T) {
	c, routes := build(t, clean)
	main := routes.ByName["main"]
	if p := main.Policy; p.Mode != "claude-code" || p.MaxRetries != 3 || p.InitialDelayMs != 60_000 || p.MaxDelayMs != 60_000 || p.Jitter != 0 || p.MaxRetryAfterMs != 90_000 {
		t.Errorf("policy = %+v", p)
	}
	if main.Unusable != nil || main.Cooldown != 30*time.Second || main.MaxConcurrent != 100 || c.Storage.MaxBytes != 20<<30 || c.Storage.Replicas != 3 {
		t.Errorf("main = %+v, storage = %+v", main, c.Storage)
	}
	if f := routes.ByName["backup"].Unusable; f == nil || f.Code != llm.CodeMissingCredential || !strings.Contains(f.Message, "BACKUP_KEY") {
		t.Errorf("a missing key gives %v", f)
	}
}

func TestAFileAsPeopleSaveAndTypeIt(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	_, want := build(t, clean)
	for name, text := range map[string]string{
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"byte-order mark":  "\ufeff" + clean,
		"UTF-16":           utf16,
		"no final newline": strings.TrimSpace(clean),
		"document marker":  "# routes\n---\n" + clean,
		"letter case":      strings.NewReplacer("openai-chat", "OpenAI-Chat", "claude-code", "Claude-Code", "20GiB", "20 gib").Replace(clean),
		"trailing slash":   strings.Replace(clean, "/v1", "/v1/", 1),
		"whole endpoint":   strings.Replace(clean, "/v1", "/v1/chat/completions", 1),
		"quoted values":    strings.NewReplacer("30s", `"30s"`, "100", `"100"`).Replace(clean),
		"merge key":        strings.Replace(clean, "idleTimeout: 5m\n    maxConcurrent: 100", "<<: {idleTimeout: 5m, maxConcurrent: 0100}", 1),
		"directive":        "%YAML 1.2\n---\n" + clean,
		"closing marker":   clean + "---\n",
		"anchors":          strings.NewReplacer("idleTimeout: 5m", "idleTimeout: &short 30s", "cooldown: 30s", "cooldown: *short").Replace(clean),
	} {
		t.Run(name, func(t *testing.T) {
			_, got := build(t, text)
			sameIssuer := cmp.Comparer(func(a, b llm.Adapter) bool { return a.Issuer() == b.Issuer() })
			if diff := cmp.Diff(want, got, sameIssuer, cmpopts.EquateEmpty(), cmpopts.IgnoreUnexported(caller.Routes{})); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestTextThatLooksLikeANumberKeepsItsDigits(t *testing.T) {
	c, routes := build(t, strings.Replace(clean, "model: m", "model: 1.10\n    headers: {X-Project: 007, X-Version: 2024.10, X-Team: 'a b'}", 1))
	want := map[string]string{"X-Project": "007", "X-Version": "2024.10", "X-Team": "a b"}
	if got := c.Routes["main"].Headers; routes.ByName["main"].Model != "1.10" || !cmp.Equal(got, want) {
		t.Errorf("model = %q, headers = %q", routes.ByName["main"].Model, got)
	}
}

func TestANameMayBeANumber(t *testing.T) {
	c, _ := build(t, "routes: {1: {dialect: gemini, headers: {2: x}}}\nmodels: {3: {context: 4}}")
	if c.Routes["1"].Headers["2"] != "x" || c.Models["3"].Context != 4 {
		t.Errorf("config = %+v", c)
	}
}

func TestAFileMayHoldNothing(t *testing.T) {
	for _, text := range []string{"", "# later\n", "---\n", "null", "routes:\n"} {
		if _, routes := build(t, text); len(routes.ByName) != 0 {
			t.Errorf("%q gives %+v", text, routes)
		}
	}
}

func TestJSONWorksToo(t *testing.T) {
	_, routes := build(t, "{\n\t\"routes\": {\n\t\t\"only\": {\"dialect\": \"gemini\", \"idleTimeout\": \"1s\", \"retry\": {\"maxRetries\": 0}}\n\t}\n}")
	if routes.Default != "only" || routes.ByName["only"].Policy.MaxRetries != 0 {
		t.Errorf("routes = %+v", routes)
	}
}

func TestAMistakeIsNamedWithItsLine(t *testing.T) {
	for _, c := range []struct{ old, new, want string }{
		{"baseURL", "baseUrl", `line 5: unknown key "baseUrl": did you mean baseURL?`},
		{"apiKeyEnv: MAIN_KEY", "api_key: sk-SECRET", "line 6: unknown key \"api_key\": keys stay out of this file"},
		{"MAIN_KEY", "sk-SECRET", "line 6: routes.main.apiKeyEnv: give the name of the variable"},
		{"    model: m", "    model: m\n    jitter: 1", "line 8: unknown key \"jitter\": it belongs in another section"},
		{"    model: m", "    model: m\n    model: n", "line 8: mapping key \"model\" already defined"},
		{"5m", "300", `line 8: "300" is not a duration`},
		{"5m", "-5m", `line 8: "-5m" is not a duration`},
		{"maxRetries: 3", "maxRetries: 1,000", `line 10: unknown key "000": if it is part of a number`},
		{"100", "-1", `line 9: "-1" is not a whole number`},
		{"100", "1.5", `line 9: "1.5" is not a whole number`},
		{"20GiB", "lots", `line 14: "lots" is not a size`},
		{"20GiB", `"1,5GiB"`, `line 14: "1,5GiB" is not a size`},
		{"replicas: 3", "replicas: 7", "line 14: storage.replicas"},
		{"openai-chat", "openai", `line 4: routes.main.dialect: unknown dialect "openai"`},
		{"dialect: anthropic, ", "", "line 13: routes.backup.dialect: unknown dialect"},
		{"https://", "ftp://", "line 5: routes.main.baseURL"},
		{"claude-code", "eager", `line 10: routes.main.retry: unknown retry preset "eager"`},
		{"jitter: 0", "jitter: 10", "line 10: routes.main.retry: jitter must be"},
		{"claude-code, maxRetries: 3", "always", "line 11: routes.main.fallback: the always preset"},
		{"[backup]", "[bakup]", `line 11: routes.main.fallback: there is no route "bakup"`},
		{"[backup]", "[main]", "line 11: routes.main.fallback: route \"main\" would be tried twice"},
		{"[backup]", "backup", "line 11: want a list"},
		{"model: m", `model: "\d+"`, "in single quotes"},
		{"jitter: 0", "jitter: 10%", "line 10: want a number"},
		{"20GiB", "20", `line 14: "20" is 20 bytes`},
		{"defaultRoute: main", "defaultRoute:\u00a0main", "no-break space"},
		{"    model: m", "    headers: {\"a b\": c}", "line 7: routes.main.headers"},
		{"    model: m", "    headers: {a: ${B}}", "put a value with ${NAME} in quotes"},
		{"defaultRoute: main", "defaultRoute: mian", `line 1: defaultRoute: there is no route "mian"`},
		{"  backup:", "  back/up: {}\n  backup:", "line 13: routes.back/up: bad route id"},
		{"    model: m", "\tmodel: m", "line 7: YAML is indented with spaces"},
		{"storage:", "---\nstorage:", "one YAML document"},
	} {
		_, err := config.Parse("llmbus.yaml", []byte(strings.Replace(clean, c.old, c.new, 1)))
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%q: got %v\nwant %s", c.new, err, c.want)
		}
	}
}

func TestLoad(t *testing.T) {
	c, err := config.Load("", func(name string) string {
		return map[string]string{"DEEPSEEK_API_KEY": "k", "OPENAI_API_KEY": " "}[name]
	})
	if _, ok := c.Routes["deepseek"]; err != nil || !ok || len(c.Routes) != 1 {
		t.Errorf("routes from the environment = %v, %v", c.Routes, err)
	}
	path := filepath.Join(t.TempDir(), "llmbus.yaml")
	if _, err := config.Load(path, nil); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("a missing file: %v", err)
	}
	if err := os.WriteFile(path, make([]byte, 2<<20), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := config.Load(path, nil); err == nil || !strings.Contains(err.Error(), "at most 1.0 MiB") {
		t.Errorf("a huge file: %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(clean))
	f.Add([]byte(withModels))
	f.Add([]byte(`{"routes":{"a":{"dialect":"gemini","retry":{"retryOn":["AUTH"],"maxAttemptsOn":{"AUTH":1}}}}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		c, err := config.Parse("f.yaml", text)
		if err != nil {
			return
		}
		for name, route := range c.Routes {
			for _, next := range route.Fallback {
				if _, ok := c.Routes[next]; !ok || next == name {
					t.Errorf("accepted the fallback from %q to %q", name, next)
				}
			}
		}
	})
}
