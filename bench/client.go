package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/bus"
)

const busClients = 64

// clientPart sets pkg/bus, through `llmbus serve`, against openai-go and its accumulator straight at the provider.
func clientPart(ctx context.Context, l *lab) error {
	const model = "burst-500"
	sdk := openai.NewClient(option.WithBaseURL(l.provider.baseURL()), option.WithAPIKey("unused"), option.WithMaxRetries(0),
		option.WithHTTPClient(&http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: busClients}}))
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
	return withClient(ctx, l, func(client *bus.Client, _ *child) error {
		ours := drive(ctx, busClients, 0, forAWhile(), oneCallSessions(client, model))
		_, tokens := readModel(model)
		compare("pkg/bus, burst-500, 64 calls at once", "tokens/s", ours.callsPerSecond()*float64(tokens), "openai-go", direct.callsPerSecond()*float64(tokens))
		return errors.Join(direct.err(), ours.err())
	})
}

// withClient gives use a client of a new `llmbus serve`.
func withClient(ctx context.Context, l *lab, use func(*bus.Client, *child) error) error {
	server, err := l.serve(deployment{})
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

// follow makes a call and takes its chunks live, as the baseline does.
func follow(ctx context.Context, session *bus.Session, model, prompt string) error {
	req, streamed := bus.Prompt(prompt), ""
	req.Model = model
	_, err := session.Stream(ctx, req, func(u bus.Update) {
		if u.Kind == bus.Streamed {
			streamed = u.SoFar
		}
	})
	if err != nil {
		return err
	}
	return checkWhole(model, streamed)
}

func checkWhole(model, text string) error {
	if _, want := readModel(model); strings.Count(text, string(stampMark)) != want {
		return fmt.Errorf("the reply does not have %d tokens", want)
	}
	return nil
}

func (c *child) streamInfo(ctx context.Context) (*jetstream.StreamInfo, error) {
	conn, err := natsconn.New(c.conn, "")
	if err != nil {
		return nil, err
	}
	return conn.StreamInfo(ctx, topology.NamesOf("").Stream())
}
