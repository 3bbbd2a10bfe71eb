package openairesponses

import (
	"cmp"
	"strconv"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// Status is where a response stands.
type Status string

// The statuses.
const (
	Queued     Status = "queued"
	InProgress Status = "in_progress"
	Completed  Status = "completed"
	Incomplete Status = "incomplete"
	Failed     Status = "failed"
	Cancelled  Status = "cancelled"
)

// defaults are the members that every response has.
const defaults = `{"error":null,"incomplete_details":null,"instructions":null,"max_output_tokens":null,"max_tool_calls":null,"metadata":{},
"parallel_tool_calls":true,"previous_response_id":null,"reasoning":{"effort":null,"summary":null},"temperature":1,"top_p":1,
"text":{"format":{"type":"text"}},"tool_choice":"auto","tools":[],"truncation":"disabled","usage":null}`

// echoed are the fields with no neutral form that a response repeats.
var echoed = []string{"metadata", "max_tool_calls", "prompt_cache_key", "reasoning", "safety_identifier", "text", "tool_choice", "truncation", "user"}

// Answering tells the codec which response it writes, and to what request. It keeps none of the request's messages.
func (c *Codec) Answering(id ID, req llm.Request) {
	c.id, c.forms, c.providerIDs = id, formsOf(req.Tools), map[string]string{}
	c.serving, _ = ServingOf(req.Options)
	t := &wire.Translation{Request: req, Dialect: llm.OpenAIResponses, AsSent: true}
	t.Messages = nil
	asked := requestOf(t, "")
	asked.Model, asked.Include = "", nil
	named := rawjson.Parse(rawjson.Marshal(asked)).Without("input", "stream", "store")
	extra := rawjson.Parse(req.Options.Extra[llm.OpenAIResponses]).Only(echoed...)
	c.echo = rawjson.Merge(named.JSON(), extra.JSON())
}

// envelope returns a response with no output. What a provider of this dialect said of it outranks what the gateway can tell.
func (c *Codec) envelope(h codec.Head, r llm.Response, status Status) rawjson.Object {
	id, created := c.id.String(), strconv.AppendInt(nil, h.Created, 10)
	if c.serving.Unstored && !c.serving.Background && r.Native.Dialect == llm.OpenAIResponses {
		id = cmp.Or(r.ID, id) // nobody can ask for it again
	}
	var head rawjson.Object
	head.Add("id", rawjson.Quote(id))
	head.Add("object", []byte(`"response"`))
	head.Add("created_at", created)
	head.Add("status", rawjson.Quote(string(status)))
	head.Add("model", rawjson.Quote(cmp.Or(r.Model, h.Model)))
	head.Add("output", []byte("[]"))
	response := rawjson.Parse(rawjson.Overlay(head.JSON(), []byte(defaults), c.echo, rawjson.Member(r.Native.In(llm.OpenAIResponses), "response")))
	response.Set("store", strconv.AppendBool(nil, !c.serving.Unstored))
	response.Set("background", strconv.AppendBool(nil, c.serving.Background))
	if c.serving.Background {
		response.Set("created_at", created) // the client was told it before any provider was asked
	}
	if c.serving.Previous != "" {
		response.Set("previous_response_id", rawjson.Quote(c.serving.Previous))
	}
	return response
}

// Unanswered returns the body of a response that has no output. failure is its error, or nil.
func (c *Codec) Unanswered(h codec.Head, status Status, failure []byte) []byte {
	response := c.envelope(h, llm.Response{}, status)
	response.Set("error", failure)
	return response.JSON()
}

// Reply implements codec.Codec.
func (c *Codec) Reply(h codec.Head, a codec.Answer) []byte {
	return c.answered(h, a, c.output(h, a))
}

// incompleteReasons are the finishes after which a response is incomplete. Continuing one with no input takes up a pause.
var incompleteReasons = map[llm.FinishKind]string{llm.FinishMaxTokens: "max_output_tokens", llm.FinishPaused: "paused"}

func statusOf(a codec.Answer) Status {
	if incompleteReasons[a.Finish] != "" {
		return Incomplete
	}
	return Completed
}

func (c *Codec) answered(h codec.Head, a codec.Answer, output []json.RawMessage) []byte {
	response := c.envelope(h, a.Response, statusOf(a))
	if reason := incompleteReasons[a.Finish]; reason != "" && !rawjson.Present(response.Get("incomplete_details")) {
		response.Set("incomplete_details", []byte(`{"reason":"`+reason+`"}`))
	}
	response.Set("output", rawjson.Array(output...))
	response.Set("usage", usageOf(a))
	return response.JSON()
}

type replyUsage struct {
	Input        int `json:"input_tokens"`
	InputDetails struct {
		Cached     int `json:"cached_tokens"`
		CacheWrite int `json:"cache_write_tokens"`
	} `json:"input_tokens_details"`
	Output        int `json:"output_tokens"`
	OutputDetails struct {
		Reasoning int `json:"reasoning_tokens"`
	} `json:"output_tokens_details"`
	Total int `json:"total_tokens"`
}

// usageOf returns nil for counts that are unknown.
func usageOf(a codec.Answer) []byte {
	if own := a.Response.Usage.In(llm.OpenAIResponses); own != nil || a.Usage == nil {
		return own
	}
	u := replyUsage{Input: a.Usage.PromptTokens(), Output: a.Usage.OutputTokens}
	u.InputDetails.Cached, u.InputDetails.CacheWrite = a.Usage.CacheReadTokens, a.Usage.CacheWriteTokens
	u.OutputDetails.Reasoning, u.Total = a.Usage.ReasoningTokens, u.Input+u.Output
	return rawjson.Marshal(u)
}

func (c *Codec) output(h codec.Head, a codec.Answer) (items []json.RawMessage) {
	for _, p := range a.Parts() {
		if wire.Shows(llm.OpenAIResponses, p) {
			items = append(items, c.outputItem(h, p, len(items)).JSON())
		}
	}
	return items
}

// outputItem returns a block as an item. A block that has not ended has its provider's announcement in the place of its state.
//
// A client gets a provider's own ids and encrypted reasoning only from the route that it named.
// Otherwise the ids are llmbus's, and the state is a token that no other issuer will be sent.
func (c *Codec) outputItem(h codec.Head, p codec.Part, index int) rawjson.Object {
	state := wire.Read[wire.State](p.State).Own
	var skeleton []byte
	switch {
	case !p.Whole || p.Type == llm.BlockNative:
		skeleton = p.Native.In(llm.OpenAIResponses)
	case codec.IssuedIn(p.Issuer, llm.OpenAIResponses):
		skeleton = state
	}
	item, ownID := rawjson.Parse(skeleton), h.Elsewhere || rawjson.StringAt(skeleton, "id") == ""
	switch p.Type {
	case llm.BlockNative:
		return item
	case llm.BlockText:
		item = joinMessage(p.Block, skeleton)
	case llm.BlockToolCall:
		form := c.forms[p.Name]
		if item = joinCall(p.Block, skeleton, skeleton != nil, form); skeleton == nil && form.namespace != "" {
			item.Set("namespace", rawjson.Quote(form.namespace))
		}
	default:
		if skeleton == nil {
			item = reasoningItemOf(p.Block)
		}
		if ownID && state != nil {
			item.Set("encrypted_content", rawjson.Quote(codec.Wrap(p.Issuer, state)))
		} else if ownID && p.Whole {
			item.Set("encrypted_content", rawjson.Quote(codec.Placeholder)) // clients drop reasoning that has none
		}
	}
	if ownID {
		item.Set("id", rawjson.Quote(c.id.item(rawjson.String(item.Get("type")), strconv.Itoa(index))))
	}
	if ownID && item.Get("status") == nil && p.Type != llm.BlockReasoning {
		item.Set("status", rawjson.Quote(string(Completed)))
	}
	return item
}

func reasoningItemOf(b llm.Block) rawjson.Object {
	item := rawjson.Parse([]byte(`{"type":"reasoning","summary":[]}`))
	if b.Text != "" {
		item.Set("summary", rawjson.Array(newPart(summaryText, b.Text)))
	}
	return item
}
