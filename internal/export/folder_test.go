package export_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/bustest"
	"github.com/llmbus/llmbus/internal/export"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/internal/redact"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/llm"
)

// client is an agent in one dialect, which sends each reply back as it came.
type client struct {
	path, body string
	// next returns the items that follow a reply with a tool call.
	next func(reply []byte, result string) string
}

var clients = map[llm.Dialect]client{
	llm.Anthropic: {
		"/v1/messages", `{"model":"m","max_tokens":2000,"tools":[{"name":"mail","input_schema":{"type":"object"}}],"messages":[%s]}`,
		func(reply []byte, result string) string {
			content := rawjson.Member(reply, "content")
			return fmt.Sprintf(`{"role":"assistant","content":%s},{"role":"user","content":[{"type":"tool_result","tool_use_id":%s,"content":%q}]}`, content, ofLast(content, "id"), result)
		},
	},
	llm.OpenAIResponses: {
		"/v1/responses", `{"model":"m","store":false,"tools":[{"type":"function","name":"mail","parameters":{"type":"object"}}],"input":[%s]}`,
		func(reply []byte, result string) string {
			output := rawjson.Member(reply, "output")
			return fmt.Sprintf(`%s,{"type":"function_call_output","call_id":%s,"output":%q}`, output[1:len(output)-1], ofLast(output, "call_id"), result)
		},
	},
	llm.OpenAIChat: {
		"/v1/chat/completions", `{"model":"m","tools":[{"type":"function","function":{"name":"mail"}}],"messages":[%s]}`,
		func(reply []byte, result string) string {
			message := ofLast(rawjson.Member(reply, "choices"), "message")
			return fmt.Sprintf(`%s,{"role":"tool","tool_call_id":%s,"content":%q}`, message, ofLast(rawjson.Member(message, "tool_calls"), "id"), result)
		},
	},
}

func ofLast(array []byte, name string) (value []byte) {
	for item := range rawjson.Items(array) {
		value = rawjson.Member(item, name)
	}
	return value
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// converse returns both replies.
func (c client) converse(t *testing.T, kit *bustest.Kit, address string) string {
	t.Helper()
	post := func(items string) []byte {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, kit.HTTP+c.path, strings.NewReader(fmt.Sprintf(c.body, items)))
		request.Header = http.Header{"Authorization": {"Bearer " + kit.APIKey}, "Content-Type": {"application/json"}, "X-Llmbus-Session": {"s"}}
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		defer response.Body.Close()
		reply, _ := io.ReadAll(response.Body)
		if response.StatusCode != http.StatusOK || !json.Valid(reply) {
			t.Fatalf("%s: %s", response.Status, reply)
		}
		return reply
	}
	prompt := `{"role":"user","content":"Mail ` + address + `"}`
	first := post(prompt)
	return string(first) + string(post(prompt+","+c.next(first, "Sent to "+address)))
}

// The provider's state is gone from the folder, and yet what the client sends back still matches.
func TestARedactedConversationReplaysInEachDialect(t *testing.T) {
	t.Parallel()
	const address, alias = "quill@wyvern.org", "someone.else@example.com"
	for dialect, c := range clients {
		t.Run(string(dialect), func(t *testing.T) {
			t.Parallel()
			calls := mock.CallTool("mail", `{"to":"`+address+`"}`).WithReasoning("They are " + address).WithText("Mailing " + address + " now.")
			calls.DeltaSize = 3
			live := bustest.Start(t, bustest.Dialect(dialect), bustest.Mock(calls, mock.Say("Done.")))
			c.converse(t, live, address)

			session, err := live.Client.Session("s", nil)
			must(t, err)
			redactor, err := redact.New([]string{`[\w.]+@[\w.]+\w=>` + alias}, nil)
			must(t, err)
			dir := t.TempDir()
			files, err := export.Format{Redactor: redactor, Packed: true}.Folder(dir, []export.Log{session.Events(t.Context())})
			must(t, err)
			must(t, files[0].Err())
			text, err := os.ReadFile(files[0].Path)
			must(t, err)
			for _, trace := range []string{"wyvern", live.Mock.Requests()[0].Private} {
				if trace == "" || strings.Contains(string(text), trace) {
					t.Errorf("%q is left in:\n%s", trace, text)
				}
			}

			replies := c.converse(t, bustest.Start(t, bustest.Recording(dir)), alias)
			for _, want := range []string{"They are " + alias, "Mailing " + alias + " now.", "Done."} {
				if !strings.Contains(replies, want) {
					t.Errorf("the replay lacks %q: %s", want, replies)
				}
			}
		})
	}
}
