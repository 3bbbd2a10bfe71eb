package llm_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/llmbus/llmbus/pkg/llm"
)

// These tests pin provider behaviour that has broken other clients, in every dialect where it can occur.

func over(t *testing.T, d dialect, stream string) result {
	t.Helper()
	return serve(t, d, streamOf(stream)).ask(t, hello)
}

func refusing(status int, body string, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		w.WriteHeader(status)
		send(w, body)
	}
}

func timeouts(idle, attempt time.Duration) func(*llm.Endpoint) {
	return func(e *llm.Endpoint) { e.IdleTimeout, e.AttemptTimeout = idle, attempt }
}

func TestCleanEndWithNoFinishIsTransport(t *testing.T) {
	eachDialect(t, func(t *testing.T, d dialect) {
		over(t, d, d.say("half")).wantFailure(t, llm.CodeTransport)
		over(t, d, d.callWith("{}")).wantFailure(t, llm.CodeTransport)
	})
}

func TestFinishReasonNeedsNoLastEvent(t *testing.T) {
	eachDialect(t, func(t *testing.T, d dialect) {
		over(t, d, d.say("whole")+events(d.stop)).wantText(t, "whole")
		over(t, d, d.say("whole")+"data: "+d.stop).wantText(t, "whole")
	})
}

func TestDoneNeedsNoFinishReason(t *testing.T) {
	eachDialect(t, func(t *testing.T, d dialect) {
		over(t, d, d.say("whole")+events("[DONE]")).wantText(t, "whole")
	})
}

func TestErrorEventIsClassifiedAsItsStatusWouldBe(t *testing.T) {
	for object, want := range map[string]struct {
		status int
		code   llm.Code
	}{
		`{"type":"overloaded_error","message":"Overloaded"}`:                  {529, llm.CodeServer},
		`{"code":"insufficient_quota","message":"no"}`:                        {429, llm.CodeQuota},
		`{"type":"rate_limit_error","message":"no"}`:                          {429, llm.CodeRateLimit},
		`{"type":"invalid_request_error","message":"prompt is too long: 10"}`: {400, llm.CodeContextWindow},
		`{"type":"invalid_request_error","message":"no"}`:                     {400, llm.CodeInvalidRequest},
		`{"type":"permission_error","message":"no"}`:                          {403, llm.CodeAuth},
		`{"code":503,"status":"UNAVAILABLE","message":"no"}`:                  {503, llm.CodeServer},
		`{"status":"RESOURCE_EXHAUSTED","message":"no"}`:                      {429, llm.CodeRateLimit},
	} {
		eachDialect(t, func(t *testing.T, d dialect) {
			body := `{"error":` + object + `}`
			serve(t, d, refusing(want.status, body)).ask(t, hello).wantFailure(t, want.code)
			over(t, d, d.say("half")+d.fail(object)+d.finish()).wantFailure(t, want.code)
			over(t, d, "event: error\n"+events(object)).wantFailure(t, want.code)
			over(t, d, events(body)).wantFailure(t, want.code)
			over(t, d, body).wantFailure(t, want.code)
		})
	}
}

func TestEventsThatSayNothingAreIgnored(t *testing.T) {
	eachDialect(t, func(t *testing.T, d dialect) {
		noise := events(d.nothings...) + ": comment\n\nretry: 1000\n\nid: 7\n\ndata:\n\nevent: ping\ndata: ping\n\n\n\n"
		over(t, d, "\ufeff"+noise+d.say("a")+noise+d.say("b")+noise+d.finish()).wantText(t, "ab")
	})
}

func TestLineOfSeveralMebibytes(t *testing.T) {
	skipIfShort(t)
	text := strings.Repeat("0123456789abcdef", 3<<16)
	eachDialect(t, func(t *testing.T, d dialect) { over(t, d, d.say(text)+d.finish()).wantText(t, text) })
}

func TestCharacterSplitBetweenDeltas(t *testing.T) {
	for want, pieces := range map[string][]string{
		"a🦊b":            {`"a\ud83e"`, `"\udd8ab"`},
		"🦊🦊":             {`"\uD83E"`, `""`, `"\uDD8A\ud83e"`, `"\udd8a"`},
		"é🦊":             {"\"\xc3\"", "\"\xa9\xf0\x9f\"", "\"\xa6\x8a\""},
		`\ud83e`:         {`"\\ud83e"`},
		"\\🦊":            {`"\\\ud83e"`, `"\udd8a"`},
		"a\ufffdb\ufffd": {`"a\ud83e"`, `"b"`, `"\ud83e"`},
		"\ufffdc":        {`"\udd8ac"`},
	} {
		eachDialect(t, func(t *testing.T, d dialect) {
			var stream string
			for _, piece := range pieces {
				stream += events(fmt.Sprintf(d.text, piece))
			}
			d.read(t, stream+d.finish()).wantText(t, want)
		})
	}
	halves := []any{`"{\"a\":\"\ud83e"`, `"\udd8a\"}"`}
	for _, c := range []struct {
		dialect
		stream string
	}{
		{chat, fragments(`"index":0,"id":"c1","function":{"name":"f","arguments":%s}`, `"index":0,"function":{"arguments":%s}`)},
		{claude, events(strings.Split(claude.call, "\n")...) + events(strings.Split(claude.call, "\n")[1])},
		{responses, events(`{"type":"response.output_item.added","item":{"type":"function_call","call_id":"c1","name":"f"}}`) +
			strings.Repeat(events(`{"type":"response.function_call_arguments.delta","delta":%s}`), 2)},
	} {
		equal(t, string(c.name), c.read(t, fmt.Sprintf(c.stream, halves...)+c.finish()).Content, []llm.Block{call("c1", "f", `{"a":"🦊"}`)})
	}
}

// fragments returns an openai-chat event for the fields of each tool-call fragment.
func fragments(fields ...string) (stream string) {
	for _, f := range fields {
		stream += events(`{"choices":[{"delta":{"tool_calls":[{` + f + `}]}}]}`)
	}
	return stream
}

// fragment returns the fields of one fragment. An index of -1 is left out.
func fragment(index int, id, name, arguments string) string {
	fields := fmt.Sprintf(`"id":%q,"function":{"name":%q,"arguments":%q}`, id, name, arguments)
	if index >= 0 {
		fields += fmt.Sprintf(`,"index":%d`, index)
	}
	return fields
}

func wantCalls(t *testing.T, got result, want ...llm.Block) {
	t.Helper()
	calls := got.message().ToolCalls()
	for i := range calls {
		calls[i].ID = madeUpID.ReplaceAllString(calls[i].ID, "?")
	}
	equal(t, "finish", *got.Finish, llm.Finish{Kind: llm.FinishToolCalls})
	equal(t, "calls", calls, want)
}

func TestTwoCallsAtOneIndex(t *testing.T) {
	want := []llm.Block{call("a", "f", `{"x":"}\""}`), call("b", "f", `{}`)}
	wantCalls(t, over(t, chat, fragments(fragment(0, "a", "f", `{"x":"}\"`), fragment(0, "", "", `"}`), fragment(0, "b", "f", "{"), fragment(0, "", "", "}"))+chat.finish()), want...)
	for _, d := range []dialect{responses, claude} {
		wantCalls(t, over(t, d, strings.ReplaceAll(d.callWith(want[0].Arguments), "c1", "a")+strings.ReplaceAll(d.callWith("{}"), "c1", "b")+d.finish()), want...)
	}
}

func TestNewIDInTheMiddleOfACall(t *testing.T) {
	stream := fragments(fragment(0, "a", "f", ""), fragment(0, "b", "f", `{"x":[`), fragment(0, "c", "f", `{}`), fragment(0, "d", "", `]}`), fragment(0, "e", "", ""))
	wantCalls(t, over(t, chat, stream+chat.finish()), call("a", "f", `{"x":[{}]}`))
}

func TestNoIndexAndRepeatedName(t *testing.T) {
	stream := fragments(fragment(-1, "a", "f", `{"x"`), fragment(-1, "a", "f", `:1`), fragment(-1, "a", "f", `}`))
	wantCalls(t, over(t, chat, stream+chat.finish()), call("a", "f", `{"x":1}`))
}

func TestArgumentsThatAreNotJSONAreKept(t *testing.T) {
	for _, d := range []dialect{chat, responses, claude} { // Gemini's arguments are never text
		wantCalls(t, over(t, d, d.callWith(`{'x': 1,`)+d.finish()), call("c1", "f", `{'x': 1,`))
	}
}

func TestStopWithNothingInItIsEmpty(t *testing.T) {
	eachDialect(t, func(t *testing.T, d dialect) {
		over(t, d, d.say("")+d.finish()).wantFailure(t, llm.CodeEmptyResponse)
		over(t, d, events("[DONE]")).wantFailure(t, llm.CodeEmptyResponse)
	})
}

func TestFirstValidRetryDelayWins(t *testing.T) {
	inBody := `{"error":{"message":"Try again in 4s.","details":[{"retryDelay":"3.5s"}]}}`
	past := time.Now().Add(-time.Hour).UTC().Format(http.TimeFormat)
	eachDialect(t, func(t *testing.T, d dialect) {
		delay := func(body string, header ...string) int64 {
			return serve(t, d, refusing(429, body, header...)).ask(t, hello).wantFailure(t, llm.CodeRateLimit).ProviderRetryAfterMs
		}
		equal(t, "seconds", delay(inBody, "Retry-After", "2", "Retry-After-Ms", "0"), 2000)
		equal(t, "milliseconds", delay(inBody, "Retry-After", "0", "Retry-After-Ms", "250"), 250)
		equal(t, "body", delay(inBody, "Retry-After", past, "Retry-After-Ms", "-5"), 3500)
		equal(t, "wording", delay(`{"error":"Try again in 4s."}`, "Retry-After", "soon"), 4000)
		equal(t, "none", delay(""), 0)
		if got := delay(inBody, "Retry-After", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)); got < 3_000_000 || got > 3_600_000 {
			t.Errorf("a date an hour away gives %d ms", got)
		}
	})
}

func TestSpentQuotaAndThrottleAreToldApart(t *testing.T) {
	eachDialect(t, func(t *testing.T, d dialect) {
		serve(t, d, refusing(429, `{"error":{"code":"insufficient_quota","message":"Rate limit reached"}}`)).ask(t, hello).wantFailure(t, llm.CodeQuota)
		serve(t, d, refusing(429, `{"error":{"message":"You exceeded your current quota of 10 requests per minute"}}`)).ask(t, hello).wantFailure(t, llm.CodeRateLimit)
	})
}

// repeating sends the text every few milliseconds, for that long or until the client leaves.
func repeating(w http.ResponseWriter, r *http.Request, text string, length time.Duration) {
	for start := time.Now(); time.Since(start) < length && r.Context().Err() == nil; time.Sleep(5 * time.Millisecond) {
		send(w, text)
	}
}

func TestKeepAlivesHoldOffTheIdleTimeout(t *testing.T) {
	const idle = time.Second
	eachDialect(t, func(t *testing.T, d dialect) {
		t.Parallel()
		serve(t, d, func(w http.ResponseWriter, r *http.Request) {
			repeating(w, r, ": keep-alive\n", idle+idle/4)
			send(w, "\n"+d.say("at last")+d.finish())
		}, timeouts(idle, 0)).ask(t, hello).wantText(t, "at last")
	})
}

func TestEndlessTrickleMeetsTheAttemptTimeout(t *testing.T) {
	eachDialect(t, func(t *testing.T, d dialect) {
		for _, drop := range []string{": keep-alive\n\n", d.say("more")} {
			serve(t, d, func(w http.ResponseWriter, r *http.Request) { repeating(w, r, drop, time.Hour) }, timeouts(0, 40*time.Millisecond)).
				ask(t, hello).wantFailure(t, llm.CodeTimeout, "attemptTimeout")
		}
	})
}

func TestNoHeadersMeetsTheIdleTimeout(t *testing.T) {
	eachDialect(t, func(t *testing.T, d dialect) {
		serve(t, d, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, timeouts(40*time.Millisecond, 0)).
			ask(t, hello).wantFailure(t, llm.CodeTimeout, "idleTimeout")
	})
}

func TestReasoningContentGoesBackWithItsCall(t *testing.T) {
	p := serve(t, chat, streamOf(events(`{"choices":[{"delta":{"reasoning_content":"I need f."}}]}`)+chat.callWith("{}")+chat.finish()))
	next := followUp(t, p.ask(t, hello))
	p.ask(t, next)
	contains(t, p.last().body, `"reasoning_content":"I need f."`)
	if body := chat.encode(t, next); strings.Contains(body, "I need f.") {
		t.Errorf("another instance was sent %s", body)
	}
}

func TestSignatureNeverGoesToAnotherInstance(t *testing.T) {
	for _, c := range []struct {
		dialect
		signed string
	}{
		{chat, `{"choices":[{"delta":{"reasoning_details":[{"type":"reasoning.text","text":"hm","signature":"S1GN"}]}}]}`},
		{responses, `{"type":"response.output_item.done","item":{"type":"reasoning","encrypted_content":"S1GN"}}`},
		{claude, `{"type":"content_block_start","content_block":{"type":"thinking","thinking":"hm","signature":"S1GN"}}`},
		{google, `{"candidates":[{"content":{"parts":[{"text":"hm","thought":true,"thoughtSignature":"S1GN"}]}}]}`},
	} {
		p := serve(t, c.dialect, streamOf(events(c.signed)+c.callWith("{}")+c.finish()))
		next := followUp(t, p.ask(t, hello))
		for keyVariable, sent := range map[string]bool{"": true, "OTHER_KEY": false} {
			collect(t.Context(), t, c.open(t, llm.Endpoint{BaseURL: p.url, APIKey: testKey, APIKeyEnv: keyVariable}), next)
			equal(t, string(c.name)+" sends the signature with key variable "+keyVariable, strings.Contains(p.last().body, "S1GN"), sent)
		}
		for _, other := range dialects {
			equal(t, "goes to another "+string(other.name), strings.Contains(other.encode(t, next), "S1GN"), false)
		}
	}
}

func TestSecretsAreMaskedInFailures(t *testing.T) {
	secrets := []string{testKey, "header-secret", "query/secret", "query%2Fsecret", "url-password", "named-secret"}
	leak := strings.Join(secrets, " ")
	withSecrets := func(e *llm.Endpoint) {
		e.BaseURL = strings.Replace(e.BaseURL, "//", "//user:url-password@", 1) + "?token=query%2Fsecret&api-version=2024"
		e.Headers = map[string]string{"X-Gateway": "Bearer header-secret"}
		e.Secrets = []string{"named-secret"}
	}
	eachDialect(t, func(t *testing.T, d dialect) {
		for name, handler := range map[string]http.HandlerFunc{
			"status":      refusing(401, `{"error":{"message":"2024 `+leak+`"}}`, "X-Request-Id", leak),
			"error event": streamOf(d.fail(`{"message":"2024 ` + leak + `"}`)),
			"bad event":   streamOf(events("2024 " + leak)),
			"web page":    refusing(200, "<p>2024 "+leak, "Content-Type", "text/html"),
			"redirect":    refusing(307, "", "Location", "/2024/"+leak),
			"at the cut":  refusing(500, "2024"+strings.Repeat(".", 1975)+leak),
		} {
			chunks := serve(t, d, handler, withSecrets).ask(t, hello).comparable()
			contains(t, chunks, "[redacted]", "2024")
			for _, secret := range secrets {
				if strings.Contains(chunks, secret[:8]) {
					t.Errorf("%s: %s is in %s", name, secret, chunks)
				}
			}
		}
	})
}

func TestErrorOutsideAnyEventIsNotSkipped(t *testing.T) {
	const object = `{"code":400,"message":"the request exceeds the available context size"}`
	eachDialect(t, func(t *testing.T, d dialect) {
		for _, report := range []string{"error: " + object + "\n\n", "error: prompt is too long\r\n\r\n", "{\n  \"error\": " + object + "\n}\n"} {
			for _, stream := range []string{report + events("[DONE]"), d.say("half") + report, d.say("half") + report + events("[DONE]")} {
				d.read(t, stream).wantFailure(t, llm.CodeContextWindow)
				d.readInPieces(t, stream, func() int { return 1 }).wantFailure(t, llm.CodeContextWindow)
			}
		}
		harmless := "trace: 1\n: error: none\n\n" + d.say("\nerror: in the text") + d.finish()
		d.readInPieces(t, harmless, func() int { return 1 }).wantText(t, "\nerror: in the text")
	})
}

func TestSecondReplyInOneStreamIsNotJoinedToTheFirst(t *testing.T) {
	for d, opening := range map[*dialect]string{
		&claude:    `{"type":"message_start","message":{"id":%q,"content":[]}}`,
		&responses: `{"type":"response.created","response":{"id":%q}}`,
	} {
		first, second := events(fmt.Sprintf(opening, "a")), events(fmt.Sprintf(opening, "b"))
		d.read(t, first+d.say("half")+second+d.say("whole")+d.finish()).wantFailure(t, llm.CodeTransport, "another reply")
		d.read(t, first+first+second+d.say("whole")+d.finish()).wantText(t, "whole")
	}
}
