package replayer

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Matching says how live calls find their recorded ones.
type Matching struct {
	// ByOrder disregards requests: each live session takes the next recorded
	// session, and its calls in turn. A recording with a DeepSeek Harness log always plays so.
	ByOrder bool
	// Ignore is the text that matching skips, on both sides.
	Ignore []*regexp.Regexp
	// Speed, if set, plays chunks at that many times their recorded pace.
	Speed float64

	format1 bool // compare only what a recording in that format holds
}

// CompileIgnore returns the patterns as Matching.Ignore takes them.
func CompileIgnore(patterns []string) (ignore []*regexp.Regexp, err error) {
	for _, pattern := range patterns {
		if pattern == "" {
			return nil, errors.New("an entry is empty")
		}
		compiled, err := regexp.Compile(pattern)
		if err != nil {
			return nil, err
		}
		ignore = append(ignore, compiled)
	}
	return ignore, nil
}

// slowest keeps a paced wait within a time.Duration.
const slowest = 0.001

// CheckSpeed refuses what Matching.Speed cannot be.
func CheckSpeed(speed float64) error {
	if speed == 0 || speed >= slowest {
		return nil
	}
	return fmt.Errorf("want at least %v, where 1 is the recorded pace, or 0 for no waiting", slowest)
}

type digest [sha256.Size]byte

// field is one thing that matching compares. Digests and diffs are both made of these, so they agree.
type field struct{ label, text string }

func (m Matching) strip(text string) string {
	for _, ignored := range m.Ignore {
		text = ignored.ReplaceAllLiteralString(text, "")
	}
	return text
}

func (m Matching) field(label, text string) field { return field{label, m.strip(text)} }

// setup returns the fields of a request's system prompt and tools.
func (m Matching) setup(r llm.Request) []field {
	r = m.view(r)
	var fields []field
	if system := m.strip(r.System); system != "" {
		fields = append(fields, field{"system", system})
	}
	fields = m.blocks(fields, "system", r.SystemBlocks)
	for _, tool := range r.Tools {
		label := "tool " + m.strip(tool.Name)
		fields = append(fields, m.field(label+flags(tool.Strict, "strict", tool.Cache), tool.Description))
		if len(tool.Parameters) > 0 {
			fields = append(fields, m.field(label+", parameters", indented(tool.Parameters)))
		}
		fields = m.native(fields, label, tool.Native)
	}
	return fields
}

func (m Matching) view(r llm.Request) llm.Request {
	if m.format1 {
		return format1Request(r)
	}
	return r
}

// native appends the field of what is native, if that is anything.
func (m Matching) native(fields []field, owner string, n llm.Native) []field {
	if !rawjson.Present([]byte(n.JSON)) {
		return fields
	}
	return append(fields, m.field(owner+", in "+string(n.Dialect), indented(n.JSON)))
}

func (m Matching) options(r llm.Request) []field {
	o := m.view(r).Options
	spelling := rawjson.Parse([]byte(o.Native.JSON))
	if spelling.Take(codec.GatewayMember) != nil { // it holds ids that differ from run to run
		o.Native.JSON = llm.RawJSON(spelling.JSON())
	}
	if !rawjson.Present([]byte(o.Native.JSON)) {
		o.Native = llm.Native{} // the client's dialect alone makes no other request
	}
	if text := indented(o); text != "{}" {
		return []field{m.field("options", text)}
	}
	return nil
}

// indented formats a value as JSON with sorted keys, so that key order and white space are not compared.
func indented(value any) string {
	raw, _ := json.Marshal(value) // it has been stored as JSON
	var plain any
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	_ = decoder.Decode(&plain)
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(plain)
	return strings.TrimSuffix(out.String(), "\n")
}

// message returns the fields of what a model sees of a message: not its id, nor where it came from.
func (m Matching) message(msg llm.Message) []field {
	if m.format1 {
		return m.blocks(nil, string(msg.Role), format1Blocks(msg.Role, msg.Content))
	}
	return m.native(m.blocks(nil, string(msg.Role), msg.Content), string(msg.Role), msg.Native)
}

func (m Matching) blocks(fields []field, owner string, blocks []llm.Block) []field {
	for _, b := range blocks {
		label := owner + " " + string(b.Type) + flags(b.Refusal, "refusal", "") + flags(b.IsError, "error", b.Cache)
		switch b.Type {
		case llm.BlockToolCall:
			fields = append(fields, m.field(label+" "+m.strip(b.Name)+" "+m.strip(b.ID), b.Arguments))
		case llm.BlockToolResult:
			fields = m.blocks(append(fields, m.field(label, b.ToolCallID)), "  result", b.Content)
		case llm.BlockImage, llm.BlockDocument:
			source := m.strip(b.URL + b.Text)
			if b.Data != "" {
				source = fmt.Sprintf("%s, sha256 of the base64 %x", b.MediaType, sha256.Sum256([]byte(b.Data)))
			}
			fields = append(fields, field{strings.TrimSpace(label + " " + b.Detail + m.strip(b.Name)), source})
		default:
			fields = append(fields, m.field(label, b.Text))
		}
		fields = m.native(fields, label, b.Native)
	}
	return fields
}

func flags(set bool, name string, cache llm.CacheMark) (text string) {
	if set {
		text = " (" + name + ")"
	}
	if cache != "" {
		text += " (cache " + string(cache) + ")"
	}
	return text
}

// then returns the digest of d followed by fields.
func (d digest) then(fields []field) digest {
	all := d[:]
	for _, f := range fields {
		all = appendText(appendText(all, f.label), f.text)
	}
	return sha256.Sum256(all)
}

// chain extends digests, where the i-th covers messages 0 to i, by more messages.
func (m Matching) chain(digests []digest, messages []llm.Message) []digest {
	for _, msg := range messages {
		next := last(digests)
		if fields := m.message(msg); len(fields) > 0 {
			next = next.then(fields)
		}
		digests = append(digests, next)
	}
	return digests
}

func last[T any](all []T) (value T) {
	if len(all) > 0 {
		value = all[len(all)-1]
	}
	return value
}

// fingerprint is the digests of what matching compares in a request, apart from its model.
type fingerprint struct {
	setup, options digest
	messages       []digest // a chain
}

func (m Matching) fingerprint(r llm.Request) fingerprint {
	return fingerprint{digest{}.then(m.setup(r)), m.optionsDigest(r), m.chain(nil, r.Messages)}
}

// optionsDigest also keeps the two ways of matching from sharing a key.
func (m Matching) optionsDigest(r llm.Request) digest {
	if m.format1 {
		return digest{1}.then(m.options(r))
	}
	return digest{}.then(m.options(r))
}

func (f fingerprint) key() digest {
	messages := last(f.messages)
	return sha256.Sum256(slices.Concat(f.setup[:], f.options[:], messages[:]))
}

// follower fingerprints each request of a log, and digests each message only once.
type follower struct {
	Matching
	state events.State

	history []digest // a chain over the start of the state's history
	system  string
	blocks  []llm.Block
	tools   []llm.Tool
	setup   *digest
}

// apply is State.Apply.
func (f *follower) apply(e events.Event) error {
	// The history keeps these to the end of the log, and the decoder leaves room for more blocks.
	switch d := e.Data.(type) {
	case *events.UserMessage:
		d.Content = slices.Clone(d.Content)
	case *events.Message:
		d.Message.Content = slices.Clone(d.Message.Content)
	}
	err := f.state.Apply(e)
	if replace, ok := e.Data.(*events.HistoryReplace); ok && err == nil {
		f.history = f.history[:min(replace.Start, len(f.history))]
	}
	if amend, ok := e.Data.(*events.HistoryAmend); ok && err == nil {
		for _, revision := range amend.Revisions {
			f.history = f.history[:min(revision.Index, len(f.history))]
		}
	}
	return err
}

// current returns the fingerprint of the call under way. It is valid until the next event.
func (f *follower) current() fingerprint {
	r := f.state.RequestParts()
	if f.setup == nil || r.System != f.system || !reflect.DeepEqual(r.SystemBlocks, f.blocks) || !reflect.DeepEqual(r.Tools, f.tools) {
		f.system, f.blocks, f.tools, f.setup = r.System, r.SystemBlocks, r.Tools, new(digest{}.then(f.Matching.setup(r)))
	}
	history := f.state.History()
	all := f.chain(f.chain(f.history, history[len(f.history):]), r.Messages)
	f.history = all[:len(history)]
	return fingerprint{*f.setup, f.optionsDigest(r), all}
}
