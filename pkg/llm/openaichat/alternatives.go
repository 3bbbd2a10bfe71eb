package openaichat

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

// A call's answer is its first choice. A request with n over 1 has others, which only an OpenAI client can be given.
// They are kept whole, as an unstreamed reply has them, in this member of llm.Response.Native.
const alternativesMember = "alternatives"

// maxChoices is OpenAI's limit on n.
const maxChoices = 128

// alternative reads one of the other choices as a reply of its own.
type alternative struct {
	*decoder
	end func() llm.Reply
}

func (d *decoder) readAlternative(c *choice, event []byte) error {
	if c.Index < 0 || c.Index >= maxChoices {
		return fmt.Errorf("a choice has the index %d", c.Index)
	}
	if d.reply.OverLimit() { // each choice reads the whole event, and an event may repeat one without end
		return nil
	}
	other, known := d.alternatives[c.Index]
	if !known {
		reply, end := d.reply.Alternative()
		other = alternative{newChoiceDecoder(reply, c.Index), end}
		d.alternatives[c.Index] = other
	}
	d.reply.Spend(len(event))
	other.leftovers.read(event)
	err := other.readChoice(c)
	other.leftovers.pass()
	return err
}

func (d *decoder) flushAlternatives() {
	var choices [][]byte
	for _, index := range slices.Sorted(maps.Keys(d.alternatives)) {
		other := d.alternatives[index]
		other.Flush()
		reply := other.end()
		answer := codec.Answer{Content: reply.Content, Finish: reply.Finish.Kind, Response: other.reply.Response}
		answer.Response.Native = native(other.Describe())
		choices = append(choices, (&framer{}).choice(index, answer))
	}
	if choices != nil {
		d.leftovers.keep([]byte(alternativesMember), rawjson.Array(choices...))
	}
}

// appendAlternatives sends each of the other choices whole.
func (f *framer) appendAlternatives(dst []byte, a codec.Answer) []byte {
	for whole := range rawjson.Items(rawjson.Member(a.Response.Native.In(llm.OpenAIChat), alternativesMember)) {
		choice := rawjson.Parse(whole)
		delta := rawjson.Parse(choice.Take("message"))
		var calls [][]byte
		for call := range rawjson.Items(delta.Get("tool_calls")) {
			calls = append(calls, rawjson.Overlay([]byte(`{"index":`+strconv.Itoa(len(calls))+"}"), call))
		}
		if calls != nil {
			delta.Set("tool_calls", rawjson.Array(calls...))
		}
		choice.Set("delta", delta.JSON())
		dst = f.NativeEvent(dst, native(choice.JSON()))
	}
	return dst
}
