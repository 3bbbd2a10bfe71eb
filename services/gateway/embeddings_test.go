package gateway_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/gateway"
)

func (s *stack) embed(body string, headers ...string) reply {
	s.t.Helper()
	return s.do(http.MethodPost, "/v1/embeddings", body, headers...)
}

func TestEmbeddingsThroughTheSDKAndTheirRecording(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	texts := []string{"the sky is blue", "grass <is> grün"}
	for _, route := range []string{"openai-chat", "openai-responses", "gemini"} {
		s.up.Script("", mock.ServerError, mock.PartialDisconnect, mock.Success, mock.Empty, mock.InStreamError, mock.Success)
		ask := func(s *stack) (session string) {
			var raw *http.Response
			client := openai.NewClient(option.WithBaseURL(s.url+"/v1"), option.WithAPIKey(clientKey), option.WithHTTPClient(s.http))
			got, err := client.Embeddings.New(s.ctx, openai.EmbeddingNewParams{
				Model: route + "/e", Dimensions: openai.Int(8), Input: openai.EmbeddingNewParamsInputUnion{OfArrayOfStrings: texts},
			}, option.WithResponseInto(&raw))
			s.Must(err)
			if len(got.Data) != len(texts) || got.Model != "e" || got.Usage.PromptTokens == 0 || got.Usage.TotalTokens != got.Usage.PromptTokens {
				t.Fatalf("%s: %s", route, got.RawJSON())
			}
			for i, item := range got.Data {
				same := slices.EqualFunc(item.Embedding, mock.Vector(texts[i], 8), func(a float64, b float32) bool { return float32(a) == b })
				if !same || int(item.Index) != i {
					t.Errorf("%s: vector %d is %s", route, i, item.RawJSON())
				}
			}
			return raw.Header.Get(sessionHeader)
		}
		session := ask(s)
		if m := s.await(session, events.TypeMessage).Data.(*events.Message); m.Attempt != 3 || m.Usage.InputTokens != s.sent().InputTokens {
			t.Errorf("%s: the outcome is %+v", route, m.AttemptEnd)
		}
		ask(startReplaying(t, route, s.file(session)))

		// The Python and Node SDKs ask for base64 by default.
		s.embed(`{"model":"`+route+`/e","input":"one","encoding_format":"base64","user":"u"}`).want(http.StatusOK, llm.Embedding(mock.Vector("one", 64)).Data)
		if sentAsIs := strings.Contains(string(s.sent().Body), `"user":"u"`); sentAsIs == (route == "gemini") {
			t.Errorf("%s got %s", route, s.sent().Body)
		}
	}
	s.wantRequests(18)
	s.wantSessions(6)
}

func TestEmbeddingsFallBackOnlyWhereTold(t *testing.T) {
	t.Parallel()
	up := mock.Start(t, mock.AuthError, mock.AuthError, mock.Success, mock.AuthError, mock.Success)
	s := startRoutes(t, gateway.Config{}, fmt.Sprintf(`routes:
  chat: {dialect: openai-chat, baseURL: %[1]q, fallback: [spare]}
  vectors: {dialect: openai-chat, baseURL: %[1]q, model: small, fallback: [chat], embeddingFallback: [spare]}
  spare: {dialect: openai-chat, baseURL: "%[2]s/spare", model: its-own}`, up.URL, up.URL))
	s.up = up
	s.embed(`{"model":"chat/e","input":"x"}`).want(http.StatusUnauthorized)
	s.wantRequests(1)
	s.embed(`{"model":"vectors/large","input":"x"}`).want(http.StatusOK, `"model":"large"`)
	s.embed(`{"model":"vectors","input":"x"}`).want(http.StatusOK, `"model":"its-own"`)
	wantIn(t, s.sent().Path, "/spare/embeddings")
}

func TestEmbeddingsThatCannotBeMadeAreRefusedByName(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", mock.Success, mock.Success)
	for body, want := range map[string]string{
		`{"model":"anthropic","input":"x"}`:                    "the anthropic dialect has none",
		`{"model":"gemini","input":[[1,2]]}`:                   "token ids",
		`{"model":"e"}`:                                        "input: want a string",
		`{"input":[]}`:                                         "input: want a string",
		`{"input":["a",null]}`:                                 "input: want a string",
		`{"input":"x","dimensions":0}`:                         "dimensions",
		`{"input":"x","encoding_format":"hex"}`:                "float or base64",
		`{"input":"x","api_key":"k"}`:                          "credential",
		`{"input":[`:                                           "not a JSON object",
		`{"input":[` + strings.Repeat(`"a",`, 10_000) + `""]}`: "limit of 10000",
	} {
		s.embed(body).want(http.StatusBadRequest, want)
	}
	s.wantRequests(0)
	for input, want := range map[string]string{`[1, 2]`: `"input":[[1,2]]`, `[[1],[2,3]]`: `"input":[[1],[2,3]]`} {
		s.embed(`{"input":` + input + `}`).want(http.StatusOK)
		wantIn(t, string(s.sent().Body), want)
	}
}

func TestEmbeddingsLeaveAConversationAlone(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", mock.Say("a"), mock.Success, mock.Success)
	s.ask(turns("q"), sessionHeader, "s")
	for range 2 {
		r := s.embed(`{"input":"x"}`, sessionHeader, "s", keyHeader, "k")
		r.want(http.StatusOK)
		wantIn(t, s.file(r.Header.Get(sessionHeader)), `"parentSession":"s"`)
	}
	s.embed(`{"input":"y"}`, sessionHeader, "s", keyHeader, "k").want(http.StatusUnprocessableEntity)

	req := bus.Prompt("from Go")
	req.Options.Embed = &llm.EmbedOptions{Dimensions: 4}
	outcome, err := s.session("s").Ask(s.ctx, req)
	if s.Must(err); !slices.Equal(outcome.Message.Content[0].Vector(), mock.Vector("from Go", 4)) {
		t.Errorf("the answer is %+v", outcome.Message)
	}
	s.wantHistory("s", "q a")
	s.wantRequests(3)
	s.wantSessions(2)
}
