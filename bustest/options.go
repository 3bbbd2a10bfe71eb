package bustest

import (
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/recording"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

// RecordVariable names the switch for recording again. With LLMBUS_RECORD=1, a
// kit with a [Recording] calls the real route, and replaces the recording if its test passes.
// With LLMBUS_RECORD=missing, it does so only for the calls that the recording does not have.
const RecordVariable = recording.ModeVariable

// Option changes how a kit starts.
type Option func(*settings)

type settings struct {
	conn *nats.Conn

	mock    *mock.Config
	dialect llm.Dialect
	policy  *retry.Policy
	timeout time.Duration

	recording string
	byOrder   bool
	ignore    []string
	config    string

	redact, keep  []string
	recordedTools bool
	speed         float64

	routes       []string
	allowUnspent bool
}

// On runs the kit on your own NATS server, in a fresh [Kit.Namespace] that is
// removed when the test ends. Close nc with t.Cleanup, since a deferred Close comes too early.
func On(nc *nats.Conn) Option { return func(s *settings) { s.conn = nc } }

// Mock makes the provider a mock that plays these steps. The test fails if it
// leaves any unplayed. Together with a [Recording], the mock is what is recorded from.
func Mock(steps ...mock.Step) Option { return MockConfig(mock.Config{Script: steps}) }

// MockConfig is [Mock] with all of the mock's settings.
func MockConfig(c mock.Config) Option { return func(s *settings) { s.mock = &c } }

// Dialect sets the wire format between the caller and the mock. The default is openai-chat.
func Dialect(d llm.Dialect) Option { return func(s *settings) { s.dialect = d } }

// Policy sets the retry policy of the mock's route. The default is retry.Normal.
func Policy(p retry.Policy) Option { return func(s *settings) { s.policy = &p } }

// Timeout sets how long the mock may be silent or, if the script has keepalive_only, how
// long an attempt may take. The default is a second if only a timeout can end one of the steps.
func Timeout(d time.Duration) Option { return func(s *settings) { s.timeout = d } }

// Recording makes a recording stand in for the provider. path is a folder of
// session files, or one such as x.jsonl, whose further sessions are x.1.jsonl,
// x.2.jsonl and so on. The test fails if it leaves a recorded call unplayed.
func Recording(path string) Option { return func(s *settings) { s.recording = path } }

// ByOrder gives each session the next recorded session's calls in turn, whatever its requests say.
func ByOrder() Option { return func(s *settings) { s.byOrder = true } }

// Ignore declares text that matching skips on both sides, as regular expressions.
func Ignore(patterns ...string) Option {
	return func(s *settings) { s.ignore = append(s.ignore, patterns...) }
}

// Redact takes text out of a recording as it is written, and out of each request before it is
// matched. A rule is REGEXP=>TEXT. What no rule can see into, such as an image, is removed too.
func Redact(rules ...string) Option {
	return func(s *settings) { s.redact = append(s.redact, rules...) }
}

// Keep spares kinds of content that [Redact] would remove, such as "media".
func Keep(kinds ...string) Option { return func(s *settings) { s.keep = append(s.keep, kinds...) } }

// RecordedTools gives the agents on [Kit.Client] their tools' recorded results, and runs no tool but a sub-agent.
// The test fails with a diff if they call one otherwise than the recording does. Only LLMBUS_RECORD=1 runs the tools.
func RecordedTools() Option { return func(s *settings) { s.recordedTools = true } }

// Speed replays at x times the recorded pace, and keeps the waits of retries. A recording has times only if it was made with Speed, or exported.
func Speed(x float64) Option { return func(s *settings) { s.speed = x } }

// Config names the configuration file with the real routes, which is read only to record.
// The default is LLMBUS_CONFIG or, failing that, the usual key variables.
func Config(path string) Option { return func(s *settings) { s.config = path } }

// Routes names the routes that lead to the mock or the recording. The first is
// the default, also while recording. Without it there is "main". A replay answers on any route.
func Routes(names ...string) Option {
	return func(s *settings) { s.routes = append(s.routes, names...) }
}

// AllowUnspent lets a test pass that does not play all of its script or recording.
func AllowUnspent() Option { return func(s *settings) { s.allowUnspent = true } }
