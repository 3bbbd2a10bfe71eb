package mock

import (
	"fmt"
	"slices"
	"time"
)

// Behaviour names one way of answering a request, such as "partial_disconnect".
type Behaviour string

// ToolCall is a call that the mock's model asks for.
type ToolCall struct {
	ID        string // made up by the server when empty
	Name      string
	Arguments string // JSON text, sent as it is
}

// Step is one entry of a script: a behaviour and what it overrides. Zero fields take the server's defaults.
type Step struct {
	Behaviour Behaviour
	// Text is the reply, of which the partial behaviours send the first half.
	// For a behaviour that is an HTTP error it is the error's message.
	Text string
	// Reasoning is streamed before the text, with the dialect's private state.
	Reasoning string
	// ToolCalls follow the text.
	ToolCalls []ToolCall
	// RetryAfter is the wait that an HTTP error asks for. A negative value asks for none.
	RetryAfter time.Duration
	// Delay is a silence before anything is sent.
	Delay time.Duration
	// KeepAliveFor sends only keep-alives for this long between the headers and the first event.
	KeepAliveFor time.Duration
	// Pace is the pause before each delta and each keep-alive.
	Pace time.Duration
	// DeltaSize cuts the reply into deltas of this many bytes, rounded up to whole characters.
	DeltaSize int
	// Gate holds the stream after its first delta until the channel is closed.
	Gate <-chan struct{}
	// When keeps the step for a request that says this text. See the function [When].
	When string
}

// What the server uses where neither the Step nor the Config says otherwise.
const (
	DefaultText          = "Hello from the mock: a naïve fox 🦊 greets the 世界."
	DefaultToolName      = "get_weather"
	DefaultToolArguments = `{"city":"Lisbon"}`
	DefaultRetryAfter    = time.Second
	DefaultPace          = 25 * time.Millisecond
)

// The behaviours, as steps.
var (
	Success            = Step{Behaviour: "success"}             // a whole reply
	SlowSuccess        = Step{Behaviour: "slow_success"}        // a whole reply, with a pause before each delta
	ReasoningSuccess   = Step{Behaviour: "reasoning_success"}   // reasoning with its private state, then text
	ToolCallSuccess    = Step{Behaviour: "tool_call_success"}   // hidden private state, then a tool call
	MaxTokens          = Step{Behaviour: "max_tokens"}          // text that ends at the token limit
	Empty              = Step{Behaviour: "empty"}               // a normal stop with no content
	EmptyBody          = Step{Behaviour: "empty_body"}          // 200 and a body of no bytes
	ConnectionRefused  = Step{Behaviour: "connection_refused"}  // the port closes: see Config.RefuseFor
	ConnectionReset    = Step{Behaviour: "connection_reset"}    // a TCP RST in place of headers
	NoHeaders          = Step{Behaviour: "no_headers"}          // silence in place of headers
	StreamDisconnect   = Step{Behaviour: "stream_disconnect"}   // headers, then the connection drops
	PartialDisconnect  = Step{Behaviour: "partial_disconnect"}  // half the text, then the connection drops
	StreamEOF          = Step{Behaviour: "stream_eof"}          // the opening events, then a clean end of body
	PartialEOF         = Step{Behaviour: "partial_eof"}         // half the text, then a clean end of body
	Stall              = Step{Behaviour: "stall"}               // headers and the step's own Text, if any, then silence
	KeepaliveOnly      = Step{Behaviour: "keepalive_only"}      // headers, then keep-alives for ever
	SplitBytes         = Step{Behaviour: "split_bytes"}         // a whole reply, a byte to a write
	MalformedJSON      = Step{Behaviour: "malformed_json"}      // a reply with one event that is not JSON
	MalformedEvent     = Step{Behaviour: "malformed_event"}     // a reply with one event of the wrong shape
	InStreamError      = Step{Behaviour: "in_stream_error"}     // half the text, then a server error event
	WrongContentType   = Step{Behaviour: "wrong_content_type"}  // a whole stream, labelled application/json
	RateLimit          = Step{Behaviour: "rate_limit"}          // 429 with a wait
	ServerError        = Step{Behaviour: "server_error"}        // 500
	ServiceUnavailable = Step{Behaviour: "service_unavailable"} // 503; Anthropic's 529
	AuthError          = Step{Behaviour: "auth_error"}          // 401; Gemini's 400
	InvalidRequest     = Step{Behaviour: "invalid_request"}     // 400
	ContextOverflow    = Step{Behaviour: "context_overflow"}    // 400 that says the prompt is too long
	QuotaExceeded      = Step{Behaviour: "quota_exceeded"}      // 429 that waiting does not cure; Anthropic's 402
	PayloadTooLarge    = Step{Behaviour: "payload_too_large"}   // 413
	Random             = Step{Behaviour: "random"}              // another behaviour, drawn by Config.Weights
)

// Behaviours lists every behaviour.
func Behaviours() []Behaviour {
	steps := []Step{
		Success, SlowSuccess, ReasoningSuccess, ToolCallSuccess, MaxTokens, Empty, EmptyBody,
		ConnectionRefused, ConnectionReset, NoHeaders, StreamDisconnect, PartialDisconnect, StreamEOF,
		PartialEOF, Stall, KeepaliveOnly, SplitBytes, MalformedJSON, MalformedEvent, InStreamError,
		WrongContentType, RateLimit, ServerError, ServiceUnavailable, AuthError, InvalidRequest,
		ContextOverflow, QuotaExceeded, PayloadTooLarge, Random,
	}
	names := make([]Behaviour, len(steps))
	for i, s := range steps {
		names[i] = s.Behaviour
	}
	return names
}

// Say replies with text.
func Say(text string) Step { return Success.WithText(text) }

// CallTool asks for one tool call.
func CallTool(name, argumentsJSON string) Step {
	return CallTools(ToolCall{Name: name, Arguments: argumentsJSON})
}

// CallTools asks for several tool calls in parallel.
func CallTools(calls ...ToolCall) Step {
	return Step{Behaviour: ToolCallSuccess.Behaviour, ToolCalls: calls}
}

// ReasonThenCallTool reasons aloud, then asks for one tool call.
func ReasonThenCallTool(name, argumentsJSON string) Step {
	s := CallTool(name, argumentsJSON)
	s.Behaviour = ReasoningSuccess.Behaviour
	return s
}

// WithText returns s with its Text set.
func (s Step) WithText(text string) Step { s.Text = text; return s }

// WithReasoning returns s with its Reasoning set.
func (s Step) WithReasoning(text string) Step { s.Reasoning = text; return s }

// WithRetryAfter returns s asking for a wait of d, or for none if d is not positive.
func (s Step) WithRetryAfter(d time.Duration) Step {
	s.RetryAfter = d
	if d == 0 {
		s.RetryAfter = -1
	}
	return s
}

// WithDelay returns s with its Delay set.
func (s Step) WithDelay(d time.Duration) Step { s.Delay = d; return s }

// WithPace returns s with its Pace set.
func (s Step) WithPace(d time.Duration) Step { s.Pace = d; return s }

// WithGate returns s with its Gate set.
func (s Step) WithGate(gate <-chan struct{}) Step { s.Gate = gate; return s }

func (s Step) is(kinds ...Step) bool {
	return slices.ContainsFunc(kinds, func(k Step) bool { return k.Behaviour == s.Behaviour })
}

func (b Behaviour) check() error {
	if all := Behaviours(); !slices.Contains(all, b) {
		return fmt.Errorf("unknown behaviour %q: want one of %s", b, all)
	}
	return nil
}
