package mock

import (
	"net/http"
	"time"
)

// Ending says how an exchange ended on the wire. It is empty while the exchange lasts.
type Ending string

// The ways an exchange ends.
const (
	Completed    Ending = "completed"      // the HTTP response was sent to its end, whatever it held
	Dropped      Ending = "dropped"        // the mock cut the connection, as scripted
	ClientHungUp Ending = "client_hung_up" // the client left first
	ServerClosed Ending = "server_closed"  // Close came first
)

// Request is what the server saw of one exchange. Its JSON holds no header, query, body or reply.
// Its slices and maps are shared, and must not be changed.
type Request struct {
	Number    int       `json:"number"`    // from 1, in order of arrival
	ID        string    `json:"requestId"` // the provider request id; Gemini's responseId
	Dialect   Dialect   `json:"dialect,omitempty"`
	Path      string    `json:"path"`
	Model     string    `json:"model,omitempty"`
	Behaviour Behaviour `json:"behaviour,omitempty"`
	Random    bool      `json:"random,omitempty"` // Behaviour was drawn by a Random step
	// Error says why no behaviour was played: a spent script, or a request that the mock cannot read.
	Error     string `json:"error,omitempty"`
	Status    int    `json:"status,omitempty"` // zero if no headers were sent
	BodyBytes int    `json:"bodyBytes"`
	Deltas    int    `json:"deltas"` // how many were sent

	Received   time.Time `json:"received"`
	FirstChunk time.Time `json:"firstChunk,omitzero"` // when the first delta was sent
	Ended      time.Time `json:"ended,omitzero"`
	Ending     Ending    `json:"ending,omitempty"`

	Body   []byte      `json:"-"`
	Header http.Header `json:"-"`

	// The reply as planned on arrival. For a partial behaviour Text is the half.
	Text      string     `json:"-"`
	Reasoning string     `json:"-"`
	ToolCalls []ToolCall `json:"-"`
	// Private is the state that a client must send back in its next request: a thinking signature,
	// redacted or encrypted reasoning, a thought signature, or the reasoning_content itself.
	Private string `json:"-"`
	// The usage that a finished reply reports: a token for every four bytes. Output includes reasoning.
	InputTokens  int `json:"-"`
	OutputTokens int `json:"-"`
}
