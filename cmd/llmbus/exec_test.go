package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/llmbus/llmbus/internal/config"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
)

// asProgram is the first argument with which the test binary is a program for exec to run.
const asProgram = "as-program"

func init() {
	if len(os.Args) < 3 || os.Args[1] != asProgram {
		return
	}
	if os.Args[2] == "llmbus" {
		os.Args = os.Args[2:]
		main()
	}
	everyDialect(os.Args[2])
	os.Exit(0)
}

// everyDialect calls as an agent on the vendors' SDKs would, and prints what it is told.
func everyDialect(question string) {
	openai, anthropic := os.Getenv("OPENAI_BASE_URL"), os.Getenv("ANTHROPIC_BASE_URL")+"/v1"
	post := func(url, body, field string, header ...string) (reply map[string]json.RawMessage) {
		req, _ := http.NewRequestWithContext(context.Background(), http.MethodPost, url, strings.NewReader(body))
		req.Header.Set("Authorization", "Bearer "+os.Getenv("OPENAI_API_KEY"))
		if len(header) > 0 {
			req.Header.Set(header[0], header[1])
		}
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			panic(err)
		}
		defer resp.Body.Close()
		text, _ := io.ReadAll(resp.Body)
		if _ = json.Unmarshal(text, &reply); resp.StatusCode != http.StatusOK {
			fmt.Println("refused", resp.StatusCode, resp.Header.Get("X-Should-Retry"))
		} else if field != "" {
			fmt.Printf("%s\n", reply[field])
		}
		return reply
	}
	user := func(text string) string { return fmt.Sprintf(`{"role":"user","content":%q}`, text) }
	post(openai+"/chat/completions", `{"model":"gpt","messages":[`+user("ask "+question)+`]}`, "choices")
	first := post(openai+"/responses", `{"model":"gpt","input":"first"}`, "status")
	post(openai+"/responses", `{"model":"gpt","input":"second","previous_response_id":`+string(first["id"])+`}`, "usage")
	post(openai+"/embeddings", `{"model":"vectors","input":"a","dimensions":2}`, "data")
	post(anthropic+"/messages/count_tokens", `{"model":"opus","messages":[`+user("count "+question)+`]}`, "input_tokens")
	post(anthropic+"/messages", `{"model":"opus","max_tokens":9,"messages":[`+user("hi")+`]}`, "content")
	var together sync.WaitGroup
	for _, text := range []string{"left", "right"} {
		together.Go(func() {
			post(openai+"/chat/completions", `{"model":"claude/other","messages":[`+user(text)+`]}`, "", "X-Llmbus-Session", "busy")
		})
	}
	together.Wait()

	client, err := bus.Connect(context.Background(), os.Getenv("LLMBUS_NATS"), bus.Options{})
	if err != nil {
		panic(err)
	}
	defer client.Close()
	req := bus.Prompt("over NATS")
	req.Route = "claude"
	outcome, err := client.NewSession(nil).Ask(context.Background(), req)
	fmt.Println(outcome.Text(), err, "leaked:", strings.Contains(fmt.Sprint(os.Environ()), rig.Key))
}

func readFolder(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	paths, _ := filepath.Glob(filepath.Join(dir, "*.jsonl"))
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		files[path] = string(text)
	}
	return files
}

func TestExecRecordsAndReplaysEveryDialect(t *testing.T) {
	t.Parallel()
	// Each of two calls in one session is held until the other has come, so one of them finds it busy.
	both := make(chan struct{})
	provider := mock.StartConfig(t, mock.Config{RepeatLast: true, Script: []mock.Step{
		mock.Success, mock.When("left", mock.Success.WithGate(both)), mock.When("right", mock.Success.WithGate(both)),
	}})
	go func() {
		defer close(both)
		_, _ = provider.WaitArrived(t.Context(), 8)
	}()
	dir, file := filepath.Join(t.TempDir(), "recording"), filepath.Join(t.TempDir(), "llmbus.yaml")
	text := fmt.Sprintf(`
routes:
  chat: {dialect: openai-chat, baseURL: %q, apiKeyEnv: %s}
  responses: {dialect: openai-responses, baseURL: %[1]q, apiKeyEnv: %[2]s}
  claude: {dialect: anthropic, baseURL: %[1]q, apiKeyEnv: %[2]s, model: m}
clients: {team: {tokenEnv: LLMBUS_TEST_UNSET}}`, provider.URL, testKeyVariable)
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	run := func(question string, flags ...string) *process {
		return spawn(t, "", slices.Concat([]string{"exec", "--recording", dir}, flags, []string{"--", os.Args[0], asProgram, question})...)
	}
	says := func(p *process, parts ...string) {
		t.Helper()
		for _, part := range parts {
			if all := p.stdout.String() + p.stderr.String(); !strings.Contains(all, part) {
				t.Errorf("the output lacks %q:\n%s", part, all)
			}
		}
	}
	says(run("why").exits(2), "--record all")
	recorded := run("why", "--record", "all", "--config", file).exits(0)
	says(recorded, "8 new calls", "leaked: false")
	var paths []string
	for _, r := range provider.Requests()[:6] {
		paths = append(paths, r.Path)
	}
	if want := []string{"/chat/completions", "/responses", "/responses", "/embeddings", "/v1/messages/count_tokens", "/v1/messages"}; !slices.Equal(paths, want) {
		t.Errorf("the provider was asked at %v, want %v", paths, want)
	}
	good, bought := readFolder(t, dir), len(provider.Requests())
	if strings.Contains(fmt.Sprint(good), rig.Key) || strings.Contains(recorded.stdout.String(), "refused") {
		t.Fatalf("a key is in the files, or a call was refused:\n%s", &recorded.stdout)
	}
	if !strings.Contains(fmt.Sprint(good), `"parentSession":"busy"`) {
		t.Error("the busy session's branch was not recorded")
	}

	replayed := run("why", "--config", file).exits(0)
	if diff := cmp.Diff(recorded.stdout.String(), replayed.stdout.String()+replayed.stderr.String()); diff != "" {
		t.Errorf("the replay differs:\n%s", diff)
	}
	says(run("why", "--record", "missing").exits(0), "0 new calls, 8 kept") // with no route at all
	good = readFolder(t, dir)                                               // in which the calls of the busy session may have changed places
	says(run("how").exits(1), "refused 400 false", "-message 1, user text: ask why\n+message 1, user text: ask how", "+message 1, user text: count how", "2 requests missed")
	if len(provider.Requests()) != bought || !cmp.Equal(good, readFolder(t, dir)) {
		t.Error("a replay called the provider, or changed the files")
	}
	says(run("how", "--record", "missing", "--config", file, "--redact", "how=>what").exits(0), "1 new call, 7 kept, 1 dropped", `rule 1 put "what"`)
	if sent := provider.Requests()[bought:]; len(sent) != 2 || !bytes.Contains(sent[0].Body, []byte(`"ask how"`)) {
		t.Errorf("it made %d requests, want the call and the count that changed, as they were asked", len(sent))
	}
	run("how", "--redact", "how=>what", "--config", "gone.yaml").exits(0)
	spawn(t, "", append([]string{"verify"}, slices.Collect(maps.Keys(readFolder(t, dir)))...)...).exits(0)
}

func TestTheProgramGetsNoKey(t *testing.T) {
	t.Parallel()
	file, err := config.Parse("", []byte(`
routes:
  a: {dialect: anthropic, apiKeyEnv: A, headers: {X-Secret: "Bearer ${B}", X-Plain: "$${HOME}"}, mcpTokens: {"https://mcp.example.com": "${C}"}}
  b: {dialect: anthropic, pool: [{apiKeyEnv: E}, {apiKeyEnv: F}]}
clients: {team: {tokenEnv: D}}`))
	if err != nil {
		t.Fatal(err)
	}
	inherited := []string{"HOME=/home/a", "MAX_TOKENS=9", "CLAUDE_CODE_MAX_OUTPUT_TOKENS=9", "no_proxy=corp", "LLMBUS_NAMESPACE=gone", "COPY=Bearer gone-0123456789", "A=gone-0123456789"}
	for name := range strings.FieldsSeq("B C D E F OPENAI_API_KEY OPENAI_API_KEY_2 AZURE_OPENAI_API_KEY ANTHROPIC_AUTH_TOKEN GEMINI_API_KEY GOOGLE_API_KEY DEEPSEEK_API_KEY OPENROUTER_API_KEY LLMBUS_NATS_PASSWORD") {
		inherited = append(inherited, name+"=gone")
	}
	env := programEnvironment(inherited, file.Variables(), endpoints{nats: "nats://n", http: "http://h", token: "t"})
	if !slices.Equal(env[:3], inherited[:3]) || strings.Contains(fmt.Sprint(env), "gone") {
		t.Errorf("environment = %q", env)
	}
	for want := range strings.FieldsSeq("OPENAI_BASE_URL=http://h/v1 ANTHROPIC_BASE_URL=http://h OPENAI_API_KEY=t ANTHROPIC_API_KEY=t LLMBUS_NATS=nats://n LLMBUS_TOKEN=t no_proxy=corp,127.0.0.1") {
		if !slices.Contains(env, want) {
			t.Errorf("%s is not in %q", want, env)
		}
	}
}
