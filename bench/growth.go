package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

// conversationRow sends a conversation that grows to 500 kB in 100 turns, whole each time and with no session header.
func conversationRow(ctx context.Context, l *lab) error {
	floor, err := l.startFloor()
	if err != nil {
		return err
	}
	defer floor.stop()
	server, err := l.serve(deployment{})
	if err != nil {
		return err
	}
	defer server.stop()
	base, baseErr := converse(ctx, floor)
	ours, err := converse(ctx, server)
	compare("turn 100 of 500 kB, p50 of turns 96 to 104", "ms", ours, "floor", base)
	return errors.Join(baseErr, err)
}

func converse(ctx context.Context, server *child) (p50 float64, err error) {
	var messages strings.Builder
	turns := func(count int) load {
		return repeat(ctx, count, func(string) error {
			fmt.Fprintf(&messages, `{"role":"user","content":"%s"}`, strings.Join(passage(1020), ""))
			var reply strings.Builder
			_, err := streamTurn(ctx, server.baseURL(), "burst-20", messages.String(), &reply)
			fmt.Fprintf(&messages, `,{"role":"assistant","content":"%s"},`, &reply)
			return err
		})
	}
	before, last := turns(95), turns(9)
	return percentileMs(last.took, 50), errors.Join(before.err(), last.err())
}

func longSessionRow(ctx context.Context, l *lab) error {
	return l.withClient(ctx, deployment{}, func(client *bus.Client, server *child) error { return longSession(ctx, l, client, server) })
}

func largerCallsRow(ctx context.Context, l *lab) error {
	return l.withClient(ctx, deployment{}, func(client *bus.Client, _ *child) error { return largerCalls(ctx, client) })
}

func fullStoreRow(ctx context.Context, l *lab) error {
	return l.withClient(ctx, deployment{}, func(client *bus.Client, server *child) error { return fullStore(ctx, l, client, server) })
}

func longSession(ctx context.Context, l *lab, client *bus.Client, server *child) error {
	const model, sample = "burst-20", 20
	session := client.NewSession(nil)
	turns := func(count int) (p50, bytesPerTurn float64, err error) {
		before, err := server.streamInfo(ctx)
		if err != nil {
			return 0, 0, err
		}
		seen := repeat(ctx, count, func(prompt string) error { return follow(ctx, session, model, prompt) })
		after, err := server.streamInfo(ctx)
		if err != nil {
			return 0, 0, err
		}
		return percentileMs(seen.took, 50), float64(after.State.Bytes-before.State.Bytes) / float64(count), seen.err()
	}
	firstMs, firstBytes, errFirst := turns(sample)
	_, _, errBetween := turns(1000 - 2*sample)
	lastMs, lastBytes, errLast := turns(sample)

	history := strings.Repeat(filler+strings.Repeat("x", 11*20), 1000)
	direct := repeat(ctx, sample, func(string) error {
		_, err := streamer(l.provider.baseURL(), model)(ctx, history)
		return err
	})
	compare("turn 1,000, beyond turn 1", "ms", lastMs-firstMs, "its bytes, already encoded, sent direct", percentileMs(direct.took, 50))
	compare("turn 1,000 stores", "bytes", lastBytes, "turn 1", firstBytes)
	return errors.Join(errFirst, errBetween, errLast, direct.err())
}

func largerCalls(ctx context.Context, client *bus.Client) error {
	var errs []error
	p50 := func(model string, promptBytes int) float64 {
		prompt := strings.Repeat("prompt \n", promptBytes/8)
		seen := repeat(ctx, 5, func(string) error { return follow(ctx, client.NewSession(nil), model, events.NewID()+prompt) })
		errs = append(errs, seen.err())
		return percentileMs(seen.took, 50)
	}
	compare("a reply of 300,000 tokens", "ms", p50("burst-300000", 8), "a tenth of it", p50("burst-30000", 8))
	compare("a prompt of 20 MB", "ms", p50("burst-20", 20e6), "a tenth of it", p50("burst-20", 2e6))
	return errors.Join(errs...)
}

// readPause is the time between reads of old sessions: a person or a script paging through them.
const readPause = 50 * time.Millisecond

// fullStore alternates between a full store and an empty one, since the machine's own speed drifts while the first fills.
func fullStore(ctx context.Context, l *lab, client *bus.Client, server *child) error {
	const rounds = 3
	var (
		mu   sync.Mutex
		ids  []string
		errs []error
	)
	calls := func(on *bus.Client, count int) float64 {
		seen := drive(ctx, busClients, 0, upTo(count), func(ctx context.Context, prompt string) ([]time.Duration, error) {
			session := on.NewSession(nil)
			if on == client {
				mu.Lock()
				ids = append(ids, session.ID())
				mu.Unlock()
			}
			return nil, follow(ctx, session, "burst-20", prompt)
		})
		errs = append(errs, seen.err())
		return seen.callsPerSecond()
	}
	calls(client, *sessions)
	var empty, full, contended, reads float64
	for old, sample, round := slices.Clip(ids), *sessions/20, 0; round < rounds; round++ {
		errs = append(errs, l.withClient(ctx, deployment{}, func(other *bus.Client, _ *child) error {
			empty += calls(other, sample) / rounds
			return nil
		}))
		full += calls(client, sample) / rounds
		read := whileReading(ctx, client, old, func() { contended += calls(client, sample) / rounds })
		reads, errs = reads+read.callsPerSecond()/rounds, append(errs, read.err())
	}
	compare(fmt.Sprintf("one-call sessions, with %d stored", *sessions), "calls/s", full, "an empty store", empty)
	compare(fmt.Sprintf("the same while %.0f old ones a second are read", reads), "calls/s", contended, "an empty store", empty)

	_, lagErr := recorderLag(ctx, server)
	listing, err := l.llmbus(ctx, "", "sessions", "--data", server.data)
	report(fmt.Sprintf("llmbus sessions, all %d", len(ids)), "ms", listing.wall.Seconds()*1000)
	report("the server's peak memory", "MB", float64(peakMB(server.cmd.Process.Pid)))
	allListed := has(1+len(ids)+1, "\n") // after the heading, and with the session that recorderLag stored
	return errors.Join(append(errs, lagErr, err, allListed(listing.stdout))...)
}

// whileReading exports sessions at random for as long as do takes.
func whileReading(ctx context.Context, client *bus.Client, ids []string, do func()) load {
	reading, stop := context.WithCancel(ctx)
	reads := make(chan load)
	go func() {
		reads <- drive(reading, 1, 0, func(int) bool { time.Sleep(readPause); return true }, func(context.Context, string) ([]time.Duration, error) {
			session, err := client.Session(ids[rand.N(len(ids))], nil)
			if err != nil {
				return nil, err
			}
			return nil, session.Export(ctx, io.Discard)
		})
	}()
	do()
	stop()
	return <-reads
}
