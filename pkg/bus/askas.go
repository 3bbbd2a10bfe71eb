package bus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"github.com/llmbus/llmbus/internal/runner"
	"github.com/llmbus/llmbus/pkg/llm"
)

// ErrBadReply says that a call succeeded, but its reply is not the value that was asked for.
var ErrBadReply = errors.New("the reply is not the value that was asked for")

// wrapped carries a value that is no JSON object, since providers want one at the top.
type wrapped[T any] struct {
	Value T `json:"value"`
}

// AskAs is [Session.Ask] for a reply in JSON. It asks for the schema of T, which comes from
// its tags as in [NewTool], and checks the reply against it. A reply that does not fit gives ErrBadReply.
func AskAs[T any](ctx context.Context, s *Session, req Request) (T, error) {
	if reflect.TypeFor[T]().Kind() == reflect.Struct {
		return askForObject[T](ctx, s, req)
	}
	reply, err := askForObject[wrapped[T]](ctx, s, req)
	return reply.Value, err
}

func askForObject[T any](ctx context.Context, s *Session, req Request) (value T, err error) {
	format := llm.Format{Name: "reply"}
	if req.Options.Format != nil {
		format = *req.Options.Format // for its Name and Strict
	}
	if format.Schema, err = schemaOf[T](); err != nil {
		return value, invalid(err)
	}
	schema, err := runner.CompileSchema(format.Schema)
	if err != nil {
		return value, invalid(err)
	}
	req.Options.Format = &format
	outcome, err := s.Ask(ctx, req)
	if err != nil {
		return value, err
	}
	text := []byte(outcome.Text())
	if outcome.Finish.Kind != llm.FinishStop {
		return value, fmt.Errorf("%w: it ended as %s", ErrBadReply, outcome.Finish.Kind)
	}
	var decoded T
	if err = runner.CheckJSON(schema, text); err == nil {
		err = json.Unmarshal(text, &decoded)
	}
	if err != nil {
		return value, fmt.Errorf("%w: %w; it begins %.80q", ErrBadReply, err, text)
	}
	return decoded, nil
}
