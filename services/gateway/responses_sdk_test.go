package gateway_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/param"
	"github.com/openai/openai-go/v3/responses"
	"github.com/openai/openai-go/v3/shared"

	"github.com/llmbus/llmbus/mock"
)

// The ways in which a client of the Responses API holds its conversation.
const (
	byItems     = "openai-go-responses"            // it sends every item back
	byID        = "openai-go-responses-by-id"      // previous_response_id
	byReference = "openai-go-responses-references" // item_reference
)

func (s *stack) openAIClient(headers map[string]string) openai.Client {
	options := []option.RequestOption{option.WithBaseURL(s.url + "/v1"), option.WithAPIKey(clientKey), option.WithHTTPClient(s.http)}
	for name, value := range headers {
		options = append(options, option.WithHeader(name, value))
	}
	return openai.NewClient(options...)
}

type responder struct {
	openai.Client
	sdkConfig
	params responses.ResponseNewParams
}

func (s *stack) responder(c sdkConfig) *responder {
	r := &responder{Client: s.openAIClient(c.headers), sdkConfig: c}
	r.params.Model, r.params.Instructions = c.route, openai.String("Be brief.")
	r.params.Tools = append(r.params.Tools, responses.ToolParamOfFunction(
		"get_weather", map[string]any{"type": "object", "properties": map[string]any{"city": map[string]string{"type": "string"}}}, false))
	if c.thinking {
		r.params.Reasoning.Effort = shared.ReasoningEffortLow
	}
	return r
}

func (r *responder) add(format string, args ...any) {
	item := json.RawMessage(fmt.Sprintf(format, args...))
	r.params.Input.OfInputItemList = append(r.params.Input.OfInputItemList, param.Override[responses.ResponseInputItemUnionParam](item))
}

func (r *responder) say(text string) { r.add(`{"role":"user","content":%q}`, text) }

func (r *responder) show(mediaType, base64 string) {
	r.add(`{"role":"user","content":[{"type":"input_text","text":"What is this?"},{"type":"input_image","image_url":"data:%s;base64,%s"}]}`, mediaType, base64)
}

func (r *responder) answer(call mock.ToolCall, result string) {
	r.add(`{"type":"function_call_output","call_id":%q,"output":%q}`, call.ID, result)
}

func (r *responder) ask(ctx context.Context, onText func()) (h received, err error) {
	var whole *responses.Response
	if r.stream {
		whole, err = r.askStreamed(ctx, &h, onText)
	} else if whole, err = r.Responses.New(ctx, r.params); err == nil {
		h.Text = whole.OutputText()
	}
	if err != nil {
		return h, err
	}
	h.Stop, h.Input, h.Output = "stop", int(whole.Usage.InputTokens), int(whole.Usage.OutputTokens)
	if whole.IncompleteDetails.Reason == "max_output_tokens" {
		h.Stop = "length"
	}
	for _, item := range whole.Output {
		for _, summary := range item.Summary {
			h.Reasoning += summary.Text
		}
		if item.Type == "function_call" {
			call := item.AsFunctionCall()
			h.Stop, h.Calls = "tool_calls", append(h.Calls, mock.ToolCall{ID: call.CallID, Name: call.Name, Arguments: call.Arguments})
		}
		if r.name == byReference {
			r.add(`{"type":"item_reference","id":%q}`, item.ID)
		} else {
			r.add("%s", item.RawJSON())
		}
	}
	if r.name == byID {
		r.params.PreviousResponseID, r.params.Input.OfInputItemList = openai.String(whole.ID), nil
	}
	return h, nil
}

func (r *responder) askStreamed(ctx context.Context, h *received, onText func()) (whole *responses.Response, err error) {
	stream := r.Responses.NewStreaming(ctx, r.params)
	defer stream.Close()
	for sequence := int64(0); stream.Next(); sequence++ {
		switch e := stream.Current(); {
		case e.SequenceNumber != sequence:
			return nil, fmt.Errorf("event %d has the number %d", sequence, e.SequenceNumber)
		case e.Type == "response.output_text.delta":
			h.Text += e.Delta
			if onText != nil {
				onText()
			}
		case e.Type == "response.completed", e.Type == "response.incomplete":
			whole = &e.Response
		}
	}
	if stream.Err() == nil && (whole == nil || whole.OutputText() != h.Text) {
		return nil, errors.New("the stream did not end in a response with its text")
	}
	return whole, stream.Err()
}
