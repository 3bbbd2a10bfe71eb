package llm

import "time"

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
	// Headers go with every request, over the dialect's own. An empty value removes one.
	Headers map[string]string
	// Secrets are masked in failures as the key is: a token inside a longer header value, say.
	Secrets []string
	// IdleTimeout is the longest the provider may send nothing, headers included.
	IdleTimeout time.Duration
	// AttemptTimeout is the longest that one attempt may take.
	AttemptTimeout time.Duration
}
