package main

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/bus"
)

const busClients = 64

// clientRow sets pkg/bus, through `llmbus serve`, against openai-go and its accumulator straight at the provider.
func clientRow(ctx context.Context, l *lab) error {
	const model = "burst-500"
	sdk := openai.NewClient(option.WithBaseURL(l.provider.baseURL()), option.WithAPIKey("unused"), option.WithMaxRetries(0),
		option.WithHTTPClient(httpClient))
	direct := drive(ctx, busClients, 0, forAWhile(), func(ctx context.Context, prompt string) ([]time.Duration, error) {
		stream := sdk.Chat.Completions.NewStreaming(ctx, openai.ChatCompletionNewParams{
			Model: model, Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(prompt)},
		})
		defer stream.Close()
		var whole openai.ChatCompletionAccumulator
		for stream.Next() {
			whole.AddChunk(stream.Current())
		}
		if err := stream.Err(); err != nil {
			return nil, err
		}
		return nil, checkWhole(model, whole.Choices[0].Message.Content)
	})
	return l.withClient(ctx, deployment{}, func(client *bus.Client, _ *child) error {
		ours := drive(ctx, busClients, 0, forAWhile(), oneCallSessions(client, model))
		_, tokens := readModel(model)
		compare("pkg/bus, burst-500, 64 calls at once", "tokens/s", ours.callsPerSecond()*float64(tokens), "openai-go", direct.callsPerSecond()*float64(tokens))
		return errors.Join(direct.err(), ours.err())
	})
}

// withClient gives use a client of a new `llmbus serve`.
func (l *lab) withClient(ctx context.Context, on deployment, use func(*bus.Client, *child) error) error {
	server, err := l.serve(on)
	if err != nil {
		return err
	}
	defer server.stop()
	if server.conn, err = natsconn.Dial(server.nats); err != nil {
		return err
	}
	defer server.conn.Close()
	client, err := bus.New(ctx, server.conn, bus.Options{})
	if err != nil {
		return err
	}
	defer client.Close()
	return use(client, server)
}

func oneCallSessions(client *bus.Client, model string) oneCall {
	return func(ctx context.Context, prompt string) ([]time.Duration, error) {
		return nil, follow(ctx, client.NewSession(nil), model, prompt)
	}
}

// stream makes a call and takes its chunks live, as the baseline does.
func stream(ctx context.Context, session *bus.Session, model, prompt string) (streamed string, err error) {
	req := bus.Prompt(prompt)
	req.Model = model
	_, err = session.Stream(ctx, req, func(u bus.Update) {
		if u.Kind == bus.Streamed {
			streamed = u.SoFar
		}
	})
	return streamed, err
}

// follow streams a call and checks its reply.
func follow(ctx context.Context, session *bus.Session, model, prompt string) error {
	streamed, err := stream(ctx, session, model, prompt)
	return cmp.Or(err, checkWhole(model, streamed))
}

func checkWhole(model, text string) error {
	_, tokens := readModel(model)
	return hasTokens(tokens)(text)
}

func (c *child) streamInfo(ctx context.Context) (*jetstream.StreamInfo, error) {
	conn, err := natsconn.New(c.conn, "")
	if err != nil {
		return nil, err
	}
	return conn.StreamInfo(ctx, topology.NamesOf("").Stream())
}
