package retention

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

// pendingLag bounds how many of the newest messages a consumer's NumPending may have yet to count.
const pendingLag = 20_000

// consumer is a durable consumer that a prune must wait for: an archive's or a user's.
type consumer struct {
	name    string
	archive string // the archive's id, if it is a recorder's
	filters []string
	// done is the position up to which it no longer needs the stream's messages.
	done uint64
}

// listConsumers leaves out the services' own: they need nothing of a session with no call under way.
func listConsumers(ctx context.Context, j *journal.Journal) (consumers []consumer, err error) {
	last, err := j.LastPosition(ctx)
	if err != nil {
		return nil, err
	}
	infos, err := control.Consumers(ctx, j)
	for _, info := range infos {
		// An agent's workers have no use for a session whose run has ended.
		isWorkers := strings.HasPrefix(info.Name, j.Names().Agent("").Name)
		if !isWorkers && !slices.ContainsFunc(j.Names().Consumers(), func(c topology.Consumer) bool { return c.Name == info.Name }) {
			consumers = append(consumers, newConsumer(ctx, j, info, last))
		}
	}
	return consumers, err
}

func newConsumer(ctx context.Context, j *journal.Journal, info *jetstream.ConsumerInfo, last uint64) consumer {
	c := consumer{name: info.Name, archive: control.ArchiveOf(j.Names(), info), filters: info.Config.FilterSubjects, done: info.AckFloor.Stream}
	if len(c.filters) == 0 {
		c.filters = []string{cmp.Or(info.Config.FilterSubject, ">")}
	}
	if c.archive != "" {
		c.done, _ = strconv.ParseUint(info.Config.Metadata[topology.SyncedKey], 10, 64) // 0 keeps everything
		return c
	}
	if info.NumAckPending > 0 {
		return c
	}
	c.done = max(c.done, info.Delivered.Stream)
	// The server counts a message as pending only some time after storing it, so the newest are looked up.
	uncounted := func(filter string) bool {
		found, _ := hasMessage(ctx, j, filter, max(c.done, last-min(last, pendingLag)), last)
		return found
	}
	if info.NumPending == 0 && !slices.ContainsFunc(c.filters, uncounted) {
		c.done = max(c.done, last)
	}
	return c
}

// hasUnread reports whether the consumer has yet to read one of a session's messages up to the position last.
func (c consumer) hasUnread(ctx context.Context, j *journal.Journal, session string, last uint64) (bool, error) {
	if c.done >= last || slices.Contains(c.filters, ">") {
		return c.done < last, nil
	}
	subjects := []string{j.Names().Stop(session)}
	for _, kind := range events.Kinds() {
		subjects = append(subjects, j.Names().Subject(session, kind))
	}
	for _, subject := range subjects {
		if !slices.ContainsFunc(c.filters, func(filter string) bool { return matches(filter, subject) }) {
			continue
		}
		if found, err := hasMessage(ctx, j, subject, c.done, last); found {
			return true, err
		}
	}
	return false, nil
}

// matches reports whether a NATS subject filter selects a subject.
func matches(filter, subject string) bool {
	wanted, tokens := strings.Split(filter, "."), strings.Split(subject, ".")
	for i, want := range wanted {
		if i == len(tokens) || want != ">" && want != "*" && want != tokens[i] {
			return false
		}
	}
	return len(wanted) == len(tokens) || wanted[len(wanted)-1] == ">"
}

// hasMessage reports whether a filter has a message after one position and up to another. With an error, it says yes.
func hasMessage(ctx context.Context, j *journal.Journal, filter string, after, upTo uint64) (bool, error) {
	if after >= upTo {
		return false, nil
	}
	next, err := j.NextOn(ctx, filter, after)
	return err != nil || next.Position != 0 && next.Position <= upTo, err
}
