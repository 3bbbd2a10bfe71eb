package wire

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/fault"
)

// target is an llm.Endpoint, checked and made ready for use.
type target struct {
	base       *url.URL
	header     http.Header
	removed    []string // the headers that the endpoint has turned off
	mcpTokens  map[string]string
	issuer     string
	mask       fault.Mask
	echo       *fault.Echo
	missingKey string // the variable that should have held a key
}

var (
	// The values of all other headers and query parameters are treated as secrets.
	publicNames = []string{
		"accept", "alt", "anthropic-beta", "anthropic-version", "api-version", "content-type",
		"host", "http-referer", "openai-beta", "user-agent", "x-title",
	}
	transportHeaders = []string{"accept-encoding", "connection", "content-length", "transfer-encoding", "upgrade"}
)

func newTarget(d Dialect, e llm.Endpoint) (target, error) {
	base, err := parseBase(d, e.BaseURL)
	if err != nil {
		return target{}, err
	}
	key := strings.TrimSpace(cmp.Or(e.APIKey, os.Getenv(e.APIKeyEnv)))
	if strings.ContainsFunc(key, func(r rune) bool { return r < ' ' || r > '~' }) {
		return target{}, fmt.Errorf("the API key in %s holds a line break or another character that no key has", cmp.Or(e.APIKeyEnv, "the endpoint"))
	}
	if err := checkMCPTokens(d.Name, e.MCPTokens); err != nil {
		return target{}, err
	}
	t := target{base: base, mcpTokens: maps.Clone(e.MCPTokens), header: http.Header{
		"Content-Type": {"application/json"}, "Accept": {"text/event-stream"}, "User-Agent": {"llmbus"},
	}}
	if key == "" {
		t.missingKey = e.APIKeyEnv
	}
	secrets := slices.AppendSeq([]string{key}, maps.Values(e.MCPTokens))
	if user := base.User; user != nil {
		password, _ := user.Password()
		basic := base64.StdEncoding.EncodeToString([]byte(user.Username() + ":" + password))
		t.header.Set("Authorization", "Basic "+basic)
		secrets = append(secrets, cmp.Or(password, user.Username()), basic)
		base.User = nil
	}
	d.Headers(t.header, base, key)
	given := base.Query()
	for _, name := range slices.Sorted(maps.Keys(e.Headers)) {
		value := strings.TrimSpace(e.Headers[name])
		if err := setHeader(t.header, name, value); err != nil {
			return target{}, err
		}
		if value == "" {
			t.removed = append(t.removed, http.CanonicalHeaderKey(name))
		}
		given.Add(name, value)
	}
	private, credentials := secretValues(given)
	for _, part := range e.Secrets {
		if len(part) >= shortestToken || slices.ContainsFunc(credentials, func(whole string) bool { return strings.Contains(whole, part) }) {
			credentials = append(credentials, part)
		}
	}
	t.mask = fault.NewMask(slices.Concat(secrets, private, e.Secrets))
	t.echo = fault.NewEcho(slices.Concat(secrets, credentials))

	// The query is left out: it may hold a key, and a new api-version is still the same provider.
	sum := sha256.Sum256([]byte(base.Scheme + "://" + base.Host + base.Path + "\n" + e.APIKeyEnv + e.APIKeyFile))
	t.issuer = fmt.Sprintf("%s:%x", d.Name, sum[:8])
	return t, nil
}

// parseBase never quotes the URL in an error, since it may hold a password.
func parseBase(d Dialect, text string) (*url.URL, error) {
	base, err := url.Parse(cmp.Or(strings.TrimSpace(text), d.DefaultURL))
	if err != nil || base.Hostname() == "" || (base.Scheme != "http" && base.Scheme != "https") {
		return nil, errors.New("baseURL must be an http or https URL, such as " + d.DefaultURL)
	}
	query, err := url.ParseQuery(base.RawQuery)
	if err != nil {
		return nil, errors.New("baseURL has a query string that cannot be read")
	}
	defaultPort := map[string]string{"http": ":80", "https": ":443"}[base.Scheme]
	host := strings.TrimSuffix(strings.ToLower(base.Host), defaultPort)
	path := strings.TrimRight(base.Path, "/")
	if vendorPath, ok := strings.CutPrefix(d.DefaultURL, "https://"+host+"/"); ok && path == "" {
		path = "/" + vendorPath
	}
	return &url.URL{Scheme: base.Scheme, User: base.User, Host: host, Path: d.Root(path), RawQuery: query.Encode()}, nil
}

func setHeader(h http.Header, name, value string) error {
	switch {
	case !httpguts.ValidHeaderFieldName(name):
		// A whole header line typed as the name would have its value after the colon.
		name, _, _ = strings.Cut(name, ":")
		return fmt.Errorf("headers: the name that begins %q is not a header name", name)
	case !httpguts.ValidHeaderFieldValue(value):
		return fmt.Errorf("headers: the value of %s holds a line break or a control character", name)
	case slices.Contains(transportHeaders, strings.ToLower(name)):
		return fmt.Errorf("headers: %s belongs to the HTTP client and cannot be set", name)
	case value == "":
		h.Del(name)
	default:
		h.Set(name, value)
	}
	return nil
}

var credentialName = regexp.MustCompile(`(?i)key|token|secret|auth|pass|cookie|credential|sig`)

// shortestToken is the length from which a value is taken for a credential, whatever its name.
const shortestToken = 24

// secretValues returns the values to mask in a failure, and those of them to mask in a reply too.
// A reply keeps the others, since a value such as "customer-support" may be the model's own words.
func secretValues(given url.Values) (private, credentials []string) {
	for name, values := range given {
		if slices.Contains(publicNames, strings.ToLower(name)) {
			continue
		}
		for _, value := range values {
			scheme, token, spaced := strings.Cut(value, " ") // as in "Bearer abc"
			private = append(private, value, token)
			switch {
			case strings.EqualFold(scheme, "Bearer"), strings.EqualFold(scheme, "Basic"):
				credentials = append(credentials, token)
			case credentialName.MatchString(name), !spaced && len(value) >= shortestToken:
				credentials = append(credentials, value, token)
			}
		}
	}
	return private, credentials
}

func (t *target) url(call Call) *url.URL {
	u := *t.base
	u.Path += call.Path
	if call.Query != nil {
		query := u.Query()
		maps.Copy(query, call.Query)
		u.RawQuery = query.Encode()
	}
	return &u
}

// HostedBy reports whether the URL's host is one of the domains, or under one.
func HostedBy(base *url.URL, domains ...string) bool {
	host := "." + base.Hostname()
	return slices.ContainsFunc(domains, func(domain string) bool { return strings.HasSuffix(host, "."+domain) })
}
