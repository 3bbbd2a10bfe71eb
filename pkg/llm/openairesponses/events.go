package openairesponses

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

const (
	partAdded = "response.content_part.added"
	// openingEvents is how many events open a response.
	openingEvents = 2
)

// begin appends the start of the next event, to which members and then codec.EventEnd are to be added.
func (c *Codec) begin(dst []byte, name string) []byte {
	dst = strconv.AppendInt(append(codec.AppendEventStart(dst, name), `,"sequence_number":`...), int64(c.sequence), 10)
	c.sequence++
	return dst
}

// event appends an event. Each of its members begins with a comma.
func (c *Codec) event(dst []byte, name, members string) []byte {
	return append(append(c.begin(dst, name), members...), codec.EventEnd...)
}

// membersOf returns an object's members as event takes them.
func membersOf(o rawjson.Object) string {
	if len(o) == 0 {
		return ""
	}
	text := o.JSON()
	return "," + string(text[1:len(text)-1])
}

// AppendOpening appends the events that open a background response, which do not wait for an attempt.
func (c *Codec) AppendOpening(dst []byte, h codec.Head) []byte {
	c.sequence, c.opened = 0, true
	dst = c.event(dst, "response.created", `,"response":`+string(c.Unanswered(h, Queued, nil)))
	return c.event(dst, "response.in_progress", `,"response":`+string(c.Unanswered(h, InProgress, nil)))
}

// AppendErrorEvent appends the event that SDKs raise, given an error object. Some read that object, and others its members beside it.
func (c *Codec) AppendErrorEvent(dst, failure []byte) []byte {
	flat := rawjson.Parse(failure).Only("code", "message", "param")
	flat.Add("error", failure)
	return c.event(dst, "error", membersOf(flat))
}

// AppendFailed appends the event that ends a response which has failed.
func (c *Codec) AppendFailed(dst []byte, h codec.Head, failure []byte) []byte {
	return c.event(dst, "response.failed", `,"response":`+string(c.Unanswered(h, Failed, failure)))
}

// NewStream implements codec.Codec. It takes back the numbers of an earlier attempt's events, which must not have gone out.
func (c *Codec) NewStream(h codec.Head) *codec.Stream {
	clear(c.providerIDs)
	c.sequence = 0
	if c.opened {
		c.sequence = openingEvents
	}
	return codec.NewStream(&framer{Codec: c, head: h})
}

// framer implements codec.Framer.
type framer struct {
	*Codec
	head    codec.Head
	index   int               // of the open item, or else of the next
	cutOff  []json.RawMessage // the calls that their provider called incomplete
	current openItem
}

type openItem struct {
	about  string // the members that name the item in an event
	silent bool   // its deltas are not sent as they come

	partType string         // of the open part, or else of the next
	partOpen bool           // its start has gone out
	parts    map[string]int // how many have ended, in "content" and in "summary"
	text     strings.Builder
	// A delta is an event named deltaName, whose members are deltaMembers and the text.
	deltaName, deltaMembers string
}

func (f *framer) Begin(dst []byte, a codec.Answer) []byte {
	if f.opened {
		return dst
	}
	response := f.envelope(f.head, a.Response, InProgress)
	response.Set("incomplete_details", []byte("null"))
	members := `,"response":` + string(response.JSON())
	return f.event(f.event(dst, "response.created", members), "response.in_progress", members)
}

func (*framer) Shows(p codec.Part) bool { return wire.Shows(llm.OpenAIResponses, p) }

var argumentEvents = map[string]string{functionCall: "response.function_call_arguments", customCall: "response.custom_tool_call_input"}

func (f *framer) Open(dst []byte, p codec.Part) []byte {
	item := f.outputItem(f.head, p, f.index)
	whole, itemType := item.JSON(), rawjson.String(item.Get("type"))
	f.current = openItem{
		about:    `,"item_id":` + string(rawjson.Quote(rawjson.String(item.Get("id")))) + `,"output_index":` + strconv.Itoa(f.index),
		partType: partTypeOf(p.Block), parts: map[string]int{}, silent: p.Whole && p.Type != llm.BlockToolCall,
	}
	switch p.Type {
	case llm.BlockToolCall:
		item.Set(argumentsMember[itemType], []byte(`""`))
		f.current.deltaName, f.current.deltaMembers = argumentEvents[itemType]+".delta", f.current.about+`,"delta":`
		// A function's arguments have to be whole before the free text can be taken out of them.
		f.current.silent = itemType == customCall && (p.Whole || p.Native.Dialect != llm.OpenAIResponses)
	case llm.BlockText:
		item.Set("content", []byte("[]"))
	case llm.BlockReasoning:
		item.Set("summary", []byte("[]"))
		if rawjson.Present(item.Get("content")) {
			item.Set("content", []byte("[]"))
		}
	}
	if item.Get("status") != nil && p.Type != llm.BlockNative {
		item.Set("status", rawjson.Quote(string(InProgress)))
	}
	dst = f.itemEvent(dst, "response.output_item.added", item)
	if p.Whole && (p.Type == llm.BlockText || p.Type == llm.BlockReasoning) {
		dst = f.wholeParts(dst, whole)
	}
	return dst
}

func (f *framer) itemEvent(dst []byte, name string, item rawjson.Object) []byte {
	text := item.JSON()
	f.sawID(text, f.index)
	return f.event(dst, name, `,"output_index":`+strconv.Itoa(f.index)+`,"item":`+string(text))
}

// textEvents begins the names of the events about each type of part.
var textEvents = map[string]string{
	outputText: "response.output_text", refusalPart: "response.refusal",
	summaryText: "response.reasoning_summary_text", reasoningText: "response.reasoning_text",
}

// wholeParts appends the events of every part of an item that has ended. Many clients read only deltas and annotation events.
func (f *framer) wholeParts(dst, item []byte) []byte {
	for _, list := range []string{"summary", "content"} {
		for part := range rawjson.Items(rawjson.Member(item, list)) {
			partType := rawjson.StringAt(part, "type")
			if textEvents[partType] == "" {
				f.current.parts[list]++
				continue
			}
			f.current.partType = partType
			dst = f.openPart(dst)
			for piece := range codec.Pieces(rawjson.StringAt(part, textMember(partType))) {
				dst = f.appendDelta(dst, piece)
			}
			for i, annotation := range slices.Collect(rawjson.Items(rawjson.Member(part, "annotations"))) {
				members := f.aboutPart() + `,"annotation_index":` + strconv.Itoa(i) + `,"annotation":` + string(annotation)
				dst = f.event(dst, "response.output_text.annotation.added", members)
			}
			dst = f.closePart(dst, part)
		}
	}
	return dst
}

// partList returns the item's member that has the open part, and what begins the names of the events about it.
func (f *framer) partList() (list, events string) {
	if f.current.partType == summaryText {
		return "summary", "response.reasoning_summary_part"
	}
	return "content", "response.content_part"
}

func (f *framer) aboutPart() string {
	list, _ := f.partList()
	return f.current.about + `,"` + list + `_index":` + strconv.Itoa(f.current.parts[list])
}

// aboutText adds the list of log probabilities that SDKs require. The finished part has the provider's.
func (f *framer) aboutText() string {
	if f.current.partType == outputText {
		return f.aboutPart() + `,"logprobs":[]`
	}
	return f.aboutPart()
}

func (f *framer) openPart(dst []byte) []byte {
	it := &f.current
	it.partOpen, it.deltaName, it.deltaMembers = true, textEvents[it.partType]+".delta", f.aboutText()+`,"delta":`
	it.text.Reset()
	_, events := f.partList()
	return f.event(dst, events+".added", f.aboutPart()+`,"part":`+string(newPart(it.partType, "")))
}

// closePart ends the open part, if there is one, as its item has it or else as its deltas made it.
func (f *framer) closePart(dst, part []byte) []byte {
	it := &f.current
	if !it.partOpen {
		return dst
	}
	if rawjson.StringAt(part, "type") != it.partType {
		part = newPart(it.partType, it.text.String())
	}
	list, events := f.partList()
	dst = f.event(dst, textEvents[it.partType]+".done", f.aboutText()+`,"`+textMember(it.partType)+`":`+string(rawjson.Quote(it.text.String())))
	dst = f.event(dst, events+".done", f.aboutPart()+`,"part":`+string(part))
	it.partOpen, it.deltaName = false, ""
	it.parts[list]++
	return dst
}

func (f *framer) Delta(dst []byte, text string) []byte {
	if f.current.silent {
		return dst
	}
	if f.current.deltaName == "" {
		dst = f.openPart(dst)
	}
	return f.appendDelta(dst, text)
}

func (f *framer) appendDelta(dst []byte, text string) []byte {
	if f.current.partOpen {
		f.current.text.WriteString(text)
	}
	dst = append(f.begin(dst, f.current.deltaName), f.current.deltaMembers...)
	return append(rawjson.AppendString(dst, text), codec.EventEnd...)
}

func (f *framer) NativeDelta(dst []byte, delta llm.Native) []byte {
	event := delta.In(llm.OpenAIResponses)
	if partType := rawjson.StringAt(event, "part", "type"); rawjson.StringAt(event, "type") == partAdded && textEvents[partType] != "" {
		dst = f.closePart(dst, nil)
		f.current.partType = partType
		return dst
	}
	return f.passOn(dst, event, f.current.about)
}

func (f *framer) NativeEvent(dst []byte, event llm.Native) []byte {
	return f.passOn(dst, event.In(llm.OpenAIResponses), "")
}

// passOn appends a provider's own event, with this stream's number and, if it is about an item, this stream's names for that.
func (f *framer) passOn(dst, raw []byte, about string) []byte {
	event := rawjson.Parse(raw)
	name := rawjson.String(event.Take("type"))
	if !codec.EventName.MatchString(name) {
		return dst
	}
	event.Take("sequence_number")
	if about != "" {
		event = event.Without("item_id", "output_index")
	}
	return f.event(dst, name, about+membersOf(event))
}

func (f *framer) Close(dst []byte, p codec.Part) []byte {
	item := f.outputItem(f.head, p, f.index)
	if p.Type == llm.BlockToolCall {
		dst = f.closeCall(dst, item)
	} else {
		list, _ := f.partList()
		var part []byte
		if parts := slices.Collect(rawjson.Items(item.Get(list))); f.current.parts[list] < len(parts) {
			part = parts[f.current.parts[list]]
		}
		dst = f.closePart(dst, part)
	}
	dst = f.itemEvent(dst, "response.output_item.done", item)
	f.index++
	return dst
}

func (f *framer) closeCall(dst []byte, item rawjson.Object) []byte {
	itemType := rawjson.String(item.Get("type"))
	member := cmp.Or(argumentsMember[itemType], "arguments")
	if f.current.silent {
		for piece := range codec.Pieces(rawjson.String(item.Get(member))) {
			dst = f.appendDelta(dst, piece)
		}
	}
	if Status(rawjson.String(item.Get("status"))) == Incomplete {
		f.cutOff = append(f.cutOff, item.JSON())
	}
	return f.event(dst, argumentEvents[itemType]+".done", f.current.about+`,"name":`+string(item.Get("name"))+`,"`+member+`":`+string(item.Get(member)))
}

// End lists a call that was cut off only if the stream has shown it, since the stored answer has none.
func (f *framer) End(dst []byte, a codec.Answer, _ bool) []byte {
	output := f.output(f.head, a)
	if a.Finish == llm.FinishMaxTokens {
		output = append(output, f.cutOff...)
	}
	event := rawjson.Parse(a.Response.Native.In(llm.OpenAIResponses))
	event.Set("response", f.answered(f.head, a, output))
	return f.event(dst, "response."+string(statusOf(a)), membersOf(event))
}
