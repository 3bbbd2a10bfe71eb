package llm

import (
	"time"

	"github.com/llmbus/llmbus/pkg/llm/models"
)

// The timeouts of an Endpoint that sets none.
const (
	DefaultIdleTimeout    = 5 * time.Minute
	DefaultAttemptTimeout = time.Hour
)

// Endpoint says where an adapter sends its requests and how long it waits.
type Endpoint struct {
	// BaseURL is as the vendor's own SDK takes it. Empty means the vendor itself.
	BaseURL string
	// APIKey is the key. When it is empty, the key is read from APIKeyEnv.
	APIKey string
	// APIKeyEnv names the key's variable, and is part of the adapter's Issuer.
	// Leave both empty for a server that wants no key.
	APIKeyEnv string
	// APIKeyFile names the file that APIKey was read from, if it was. It is only part of the adapter's Issuer.
	APIKeyFile string
	// Headers go with every request, over the dialect's own. An empty value removes one.
	Headers map[string]string
	// MCPTokens holds, by the exact URL of a remote MCP server, the token that the provider is to use there.
	// It is added to a request that names the server, as the request goes out.
	MCPTokens map[string]string
	// Secrets are masked as the key is: a token inside a longer header value, say.
	Secrets []string
	// IdleTimeout is the longest the provider may send nothing, headers included.
	IdleTimeout time.Duration
	// AttemptTimeout is the longest that one attempt may take.
	AttemptTimeout time.Duration
	// Models corrects the built-in table of what each model accepts.
	Models models.Table
	// Price is that of every model at this endpoint, in the place of the table's.
	Price *models.Price
	// ThinkTags makes reasoning of a <think>…</think> at the start of a reply's text.
	ThinkTags bool
	// AllowEmptyAfterToolResult makes an answer of a reply to a tool's result that stops with no content.
	AllowEmptyAfterToolResult bool
}
