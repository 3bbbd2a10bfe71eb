package gateway_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	claudeoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3"

	"github.com/llmbus/llmbus/mock"
)

const clientKey = "sk-client-own-key"

// received is what an official SDK made of a reply.
type received struct {
	Text, Reasoning string
	Calls           []mock.ToolCall
	Stop            string // in OpenAI's words
	Input, Output   int
}

// sdk is a conversation held by an official client with its default retries, as an agent would hold it.
type sdk interface {
	say(text string)
	show(mediaType, base64 string)
	answer(call mock.ToolCall, result string)
	// ask adds the reply to the conversation. onText is called as text streams in.
	ask(ctx context.Context, onText func()) (received, error)
}

type sdkConfig struct {
	name, route string
	stream      bool
	thinking    bool
	headers     map[string]string
}

func (c sdkConfig) String() string {
	if c.stream {
		return c.name + "/streamed/" + c.route
	}
	return c.name + "/whole/" + c.route
}

// everyClient is each dialect's SDK, streamed and not, on every route.
func everyClient() (all []sdkConfig) {
	for _, name := range []string{"openai-go", "anthropic-sdk-go", byItems} {
		for _, stream := range []bool{false, true} {
			routes := routeNames
			if testing.Short() { // each route with some client, not with all
				routes = routes[len(all)%len(routes):][:1]
			}
			for _, route := range routes {
				all = append(all, sdkConfig{name: name, route: route, stream: stream})
			}
		}
	}
	return all
}

func (s *stack) sdk(c sdkConfig) sdk {
	if strings.HasPrefix(c.name, byItems) {
		return s.responder(c)
	}
	if c.name == "openai-go" {
		o := &openAI{Client: s.openAIClient(c.headers), stream: c.stream}
		o.params.Model = c.route
		o.params.Messages = append(o.params.Messages, openai.SystemMessage("Be brief."))
		o.params.Tools = append(o.params.Tools, openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{
			Name: "get_weather", Parameters: openai.FunctionParameters{"type": "object", "properties": map[string]any{"city": map[string]string{"type": "string"}}},
		}))
		if c.stream {
			o.params.StreamOptions.IncludeUsage = openai.Bool(true)
		}
		if c.thinking {
			o.params.ReasoningEffort = openai.ReasoningEffortLow
		}
		return o
	}
	options := []claudeoption.RequestOption{claudeoption.WithBaseURL(s.url), claudeoption.WithAPIKey(clientKey), claudeoption.WithHTTPClient(s.http)}
	for name, value := range c.headers {
		options = append(options, claudeoption.WithHeader(name, value))
	}
	a := &claude{Client: anthropic.NewClient(options...), stream: c.stream}
	a.params.Model, a.params.MaxTokens, a.params.System = c.route, 4096, []anthropic.TextBlockParam{{Text: "Be brief."}}
	a.params.Tools = append(a.params.Tools, anthropic.ToolUnionParamOfTool(
		anthropic.ToolInputSchemaParam{Properties: map[string]any{"city": map[string]string{"type": "string"}}}, "get_weather"))
	if c.thinking {
		a.params.Thinking = anthropic.ThinkingConfigParamOfEnabled(2048)
	}
	return a
}

// responseOf returns the response behind an error that either SDK raised.
func responseOf(err error) *http.Response {
	if e, ok := errors.AsType[*openai.Error](err); ok {
		return e.Response
	}
	if e, ok := errors.AsType[*anthropic.Error](err); ok {
		return e.Response
	}
	return &http.Response{}
}

// describe includes the body of an error, which openai-go keeps out of its text.
func describe(err error) string {
	if e, ok := errors.AsType[*openai.Error](err); ok {
		return e.Message
	}
	return fmt.Sprint(err)
}

type openAI struct {
	openai.Client
	params openai.ChatCompletionNewParams
	stream bool
}

func (o *openAI) add(m openai.ChatCompletionMessageParamUnion) {
	o.params.Messages = append(o.params.Messages, m)
}

func (o *openAI) say(text string) { o.add(openai.UserMessage(text)) }
func (o *openAI) answer(call mock.ToolCall, result string) {
	o.add(openai.ToolMessage(result, call.ID))
}

func (o *openAI) show(mediaType, base64 string) {
	image := openai.ChatCompletionContentPartImageImageURLParam{URL: "data:" + mediaType + ";base64," + base64}
	o.add(openai.UserMessage([]openai.ChatCompletionContentPartUnionParam{openai.TextContentPart("What is this?"), openai.ImageContentPart(image)}))
}

func reasoningIn(raw string) string {
	var extra struct {
		Reasoning string `json:"reasoning_content"`
	}
	_ = json.Unmarshal([]byte(raw), &extra) // the SDK has parsed it
	return extra.Reasoning
}

func (o *openAI) ask(ctx context.Context, onText func()) (h received, err error) {
	var whole *openai.ChatCompletion
	if o.stream {
		var sum openai.ChatCompletionAccumulator
		stream := o.Chat.Completions.NewStreaming(ctx, o.params)
		defer stream.Close()
		for stream.Next() {
			if !sum.AddChunk(stream.Current()) {
				return h, errors.New("the accumulator refused a chunk")
			}
			for _, choice := range stream.Current().Choices {
				h.Text += choice.Delta.Content
				if h.Reasoning += reasoningIn(choice.Delta.RawJSON()); choice.Delta.Content != "" && onText != nil {
					onText()
				}
			}
		}
		whole, err = &sum.ChatCompletion, stream.Err()
	} else if whole, err = o.Chat.Completions.New(ctx, o.params); err == nil {
		h.Reasoning = reasoningIn(whole.Choices[0].Message.RawJSON())
	}
	if err != nil {
		return h, err
	}
	choice := whole.Choices[0]
	h.Text, h.Stop, h.Input, h.Output = choice.Message.Content, choice.FinishReason, int(whole.Usage.PromptTokens), int(whole.Usage.CompletionTokens)
	for _, call := range choice.Message.ToolCalls {
		h.Calls = append(h.Calls, mock.ToolCall{ID: call.ID, Name: call.Function.Name, Arguments: call.Function.Arguments})
	}
	o.add(choice.Message.ToParam())
	return h, nil
}

type claude struct {
	anthropic.Client
	params anthropic.MessageNewParams
	stream bool
}

func (c *claude) add(blocks ...anthropic.ContentBlockParamUnion) {
	c.params.Messages = append(c.params.Messages, anthropic.NewUserMessage(blocks...))
}

func (c *claude) say(text string) { c.add(anthropic.NewTextBlock(text)) }

func (c *claude) answer(call mock.ToolCall, result string) {
	c.add(anthropic.NewToolResultBlock(call.ID, result, false))
}

func (c *claude) show(mediaType, base64 string) {
	c.add(anthropic.NewTextBlock("What is this?"), anthropic.NewImageBlockBase64(mediaType, base64))
}

func (c *claude) ask(ctx context.Context, onText func()) (h received, err error) {
	whole := &anthropic.Message{}
	if c.stream {
		stream := c.Messages.NewStreaming(ctx, c.params)
		defer stream.Close()
		for stream.Next() {
			if err := whole.Accumulate(stream.Current()); err != nil {
				return h, err
			}
			if h.Text += stream.Current().Delta.Text; stream.Current().Delta.Text != "" && onText != nil {
				onText()
			}
		}
		err = stream.Err()
	} else {
		whole, err = c.Messages.New(ctx, c.params)
	}
	if err != nil {
		return h, err
	}
	h = received{Input: int(whole.Usage.InputTokens), Output: int(whole.Usage.OutputTokens)}
	h.Stop = map[anthropic.StopReason]string{"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length"}[whole.StopReason]
	for _, b := range whole.Content {
		if h.Text, h.Reasoning = h.Text+b.Text, h.Reasoning+b.Thinking; b.Type == "tool_use" {
			h.Calls = append(h.Calls, mock.ToolCall{ID: b.ID, Name: b.Name, Arguments: string(b.Input)})
		}
	}
	c.params.Messages = append(c.params.Messages, whole.ToParam())
	return h, nil
}
