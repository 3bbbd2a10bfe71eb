package openaichat

import (
	"bytes"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// choiceMember is where a reply's llm.Response.Native has what its choice held, beside the events' own members.
const choiceMember = "choice"

// leftovers keeps the members of a reply's events that have no neutral form.
type leftovers struct {
	reply *wire.Reply
	index string // of the choice that it reads
	// Servers repeat an event's own members, so the latest of each is all that is kept.
	event     wire.Object
	id, model []byte
	// What a choice or its delta holds is passed on as it comes, and adds up.
	choices      [][]byte
	choice, said wire.Object // the latest of each member that was passed on
	logprobs     logprobs

	// These are of the current event.
	usage   []byte
	pending []byte
	calls   [][]byte
	addsUp  bool // it has members that may count again if they come again
}

// read takes a valid event, before its content does: the first chunk says what is known of the reply.
func (l *leftovers) read(event []byte) {
	l.usage, l.pending, l.calls, l.addsUp = nil, nil, l.calls[:0], false
	for name, value := range rawjson.Members(event) {
		switch string(name) {
		case "object", "error":
		case "id":
			l.reply.Identify(changed(&l.id, value), "")
		case "model":
			l.reply.Identify("", changed(&l.model, value))
		case "usage":
			l.usage = value
		case "choices":
			for choice := range rawjson.Items(value) {
				l.readChoice(choice)
			}
		default:
			if !isPadding(name) {
				l.keep(name, value)
			}
		}
	}
}

// isPadding picks the members that hide a token's length from eavesdroppers, and are new in each event.
func isPadding(name []byte) bool { return string(name) == "obfuscation" || string(name) == "p" }

// changed returns the text of a value that differs from the latest, and otherwise "".
func changed(latest *[]byte, value []byte) wire.Text {
	if bytes.Equal(*latest, value) {
		return ""
	}
	*latest = value
	return wire.Read[wire.Text](value)
}

func (l *leftovers) keep(name, value []byte) {
	earlier, known := l.event[string(name)]
	if bytes.Equal(earlier, value) || known && string(value) == "null" {
		return
	}
	if l.event == nil {
		l.event = wire.Object{}
	}
	l.reply.Spend(len(value) - len(earlier))
	if !known {
		l.reply.Spend(len(name))
	}
	l.event[string(name)] = value
}

func (l *leftovers) readChoice(choice []byte) {
	var others [][2][]byte
	index, delta := []byte("0"), []byte(nil)
	for name, value := range rawjson.Members(choice) {
		switch string(name) {
		case "finish_reason", "usage", "error":
		case "message": // Perplexity's copy of the text so far
		case "index":
			index = value
		case "delta":
			delta = value
		default:
			if rawjson.Present(value) {
				others = append(others, [2][]byte{name, value})
			}
		}
	}
	if string(index) != l.index {
		return
	}
	var fresh rawjson.Object
	for _, member := range others {
		name, value := member[0], member[1]
		if string(name) == logprobsMember {
			value, l.addsUp = l.logprobs.next(value), true
		}
		addIfFresh(&fresh, &l.choice, name, value)
	}
	fresh.Set("delta", l.readDelta(delta))
	if fresh != nil {
		l.pending, l.addsUp = fresh.JSON(), true
	}
}

func (l *leftovers) readDelta(delta []byte) []byte {
	var fresh rawjson.Object
	for name, value := range rawjson.Members(delta) {
		switch string(name) {
		case "role", "content", "refusal", "function_call", "images", "extra_content":
		case "reasoning_content", "reasoning", "reasoning_text", "reasoning_opaque", "reasoning_details":
		case "tool_calls":
			for call := range rawjson.Items(value) {
				l.calls = append(l.calls, call)
			}
		default:
			addIfFresh(&fresh, &l.said, name, value)
		}
	}
	return fresh.JSONOrNil()
}

// addIfFresh leaves out a member that only repeats the one before, as Azure's filter results do. An array always adds something.
func addIfFresh(fresh *rawjson.Object, latest *wire.Object, name, value []byte) {
	if !rawjson.Present(value) || bytes.Equal((*latest)[string(name)], value) && !bytes.Contains(value, []byte("[")) {
		return
	}
	if *latest == nil {
		*latest = wire.Object{}
	}
	(*latest)[string(name)] = value
	fresh.Add(string(name), value)
}

// pass hands on what the current event's choice held, after its content.
func (l *leftovers) pass() {
	if l.pending != nil {
		l.choices = append(l.choices, l.pending)
		l.reply.Pass(l.pending)
	}
}

// flush hands on what was held back.
func (l *leftovers) flush() {
	var rest rawjson.Object
	rest.Set(logprobsMember, l.logprobs.rest())
	if rest != nil {
		l.pending = rest.JSON()
		l.pass()
	}
}

// ofCall returns the native members of the current event's i-th tool call, or nil.
func (l *leftovers) ofCall(i int) []byte {
	var members rawjson.Object
	if i < len(l.calls) {
		members = rawjson.Parse(l.calls[i])
	}
	for _, kind := range []string{"function", customCall} {
		called := rawjson.Parse(members.Take(kind)).Without("name", "arguments", "input").WithoutEmpty()
		members.Add(kind, called.JSON())
	}
	if rawjson.String(members.Get("type")) != customCall {
		members.Take("type")
	}
	return members.Without("index", "id", "extra_content").WithoutEmpty().JSONOrNil()
}

func (l *leftovers) describe() []byte {
	described := rawjson.Parse(rawjson.Marshal(map[string]json.RawMessage(l.event)))
	if l.choices != nil {
		described.Set(choiceMember, rawjson.Fold(l.choices))
	}
	return described.JSON()
}
