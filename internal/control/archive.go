package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/goccy/go-json"
	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/journal"
)

// AnyArchive sends a question to one running archive, whichever it is.
const AnyArchive = "any"

// ArchiveQuestion is something that a recorder answers about its archive, on
// the control subject archive.<archive id>.<question>.
type ArchiveQuestion[Request, Reply any] struct {
	name    string
	timeout time.Duration
}

// The questions.
var (
	// ListSessions returns a page of summaries, newest first.
	ListSessions = ArchiveQuestion[ListRequest, ListReply]{"list", 15 * time.Second}
	// ReadArchive returns part of a session's file.
	ReadArchive = ArchiveQuestion[ReadRequest, ReadReply]{"read", 30 * time.Second}
	// ListHoldings returns a page of what the archive holds on disk, for a prune.
	ListHoldings = ArchiveQuestion[HoldingsRequest, HoldingsReply]{"holdings", 5 * time.Minute}
	// EraseSession removes a session that has left the stream, and says whether the archive had it.
	EraseSession = ArchiveQuestion[string, bool]{"erase", 5 * time.Minute}
	// MeasureArchive returns the size of the files and of their disk.
	MeasureArchive = ArchiveQuestion[struct{}, ArchiveUsage]{"usage", time.Second}
)

// Cursor is a session's place in an archive's order. The zero value comes before the newest.
type Cursor struct {
	CreatedAt int64  `json:"createdAt"`
	ID        string `json:"id"`
}

// ListRequest asks for the sessions that follow After.
type ListRequest struct {
	Filter SessionFilter `json:"filter"`
	After  Cursor        `json:"after,omitzero"`
}

// ListReply is a page. Unless Next is zero, the rest follows it in the same Archive.
type ListReply struct {
	Archive  string    `json:"archive"`
	Sessions []Summary `json:"sessions"`
	Next     Cursor    `json:"next,omitzero"`
}

// ReadRequest asks for a session's file from Offset on.
type ReadRequest struct {
	Session string `json:"session"`
	Offset  int64  `json:"offset"`
}

// ReadReply holds as much as fits in a message. Size is the whole file's, and 0 if the archive lacks it.
type ReadReply struct {
	Archive string `json:"archive"`
	Data    []byte `json:"data"`
	Size    int64  `json:"size"`
	// Last, on the first page, is the position of the file's last event, if the file is intact and the stream still has the session.
	Last uint64 `json:"last,omitempty"`
	// Current says that the stream had no later event of the session when the request came.
	Current bool `json:"current,omitempty"`
}

// HoldingsRequest asks for the holdings that follow After. The files of
// sessions with no event after IdleSince are read back and checked.
type HoldingsRequest struct {
	IdleSince time.Time `json:"idleSince"`
	After     Cursor    `json:"after,omitzero"`
}

// HoldingsReply is a page. Every session that began at or before the position Known is on one.
type HoldingsReply struct {
	Holdings []Holding `json:"holdings"`
	Known    uint64    `json:"known"`
	Next     Cursor    `json:"next,omitzero"`
}

// Holding says what an archive has of a session that the stream has too.
type Holding struct {
	Session string `json:"session"`
	// The positions of its header, of its file's last event, and of its tombstone if it has one.
	First     uint64 `json:"first,omitempty"`
	Last      uint64 `json:"last,omitempty"`
	Tombstone uint64 `json:"tombstone,omitempty"`
	Length    int64  `json:"length,omitempty"` // in seqs
	// Idle says that it has no call under way and no event after IdleSince.
	Idle bool `json:"idle,omitempty"`
	// Whole says of an idle session that its file is complete and on disk.
	Whole bool `json:"whole,omitempty"`
}

// ArchiveUsage is the size of an archive's files and of the disk that holds them.
type ArchiveUsage struct {
	// In bytes. Disk is 0 if it is unknown.
	Files int64 `json:"files"`
	Disk  int64 `json:"disk"`
	Free  int64 `json:"free"`
	// Inodes is 0 if the file system has no limit on them. A session takes two.
	Inodes     int64 `json:"inodes,omitempty"`
	FreeInodes int64 `json:"freeInodes,omitempty"`
}

const headerError = "Llmbus-Error"

func (q ArchiveQuestion[Request, Reply]) subject(j *journal.Journal, archive string) string {
	return j.Names().Control("archive." + archive + "." + q.name)
}

// Ask puts the question to an archive. The error is ErrNotRunning if its recorder is not there.
func (q ArchiveQuestion[Request, Reply]) Ask(ctx context.Context, j *journal.Journal, archive string, request Request) (reply Reply, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	ctx, cancel := context.WithTimeout(ctx, q.timeout)
	defer cancel()
	msg, err := j.Conn().RequestWithContext(ctx, q.subject(j, archive), body)
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return reply, fmt.Errorf("the recorder of namespace %s is %w: start `llmbus serve`", j.Names().Namespace, ErrNotRunning)
	case err != nil:
		return reply, fmt.Errorf("ask the recorder: %w", err)
	case msg.Header.Get(headerError) != "":
		return reply, fmt.Errorf("the recorder: %s", msg.Data)
	}
	return reply, json.Unmarshal(msg.Data, &reply)
}

// Answer serves the question for an archive until stop is called. start runs each answer, in its own time.
func (q ArchiveQuestion[Request, Reply]) Answer(j *journal.Journal, archive string, start func(func()), answer func(Request) (Reply, error)) (stop func(), err error) {
	respond := func(msg *nats.Msg) {
		var (
			request Request
			reply   Reply
			out     nats.Msg
		)
		err := json.Unmarshal(msg.Data, &request)
		if err == nil {
			reply, err = answer(request)
		}
		if err == nil {
			out.Data, err = json.Marshal(reply)
		}
		if err != nil {
			out.Header, out.Data = nats.Header{headerError: {"1"}}, []byte(err.Error())
		}
		if err := msg.RespondMsg(&out); err != nil && !errors.Is(err, nats.ErrMsgNoReply) {
			j.Logger().Warn("could not answer", "subject", msg.Subject, "error", err)
		}
	}
	var subs []*nats.Subscription
	stop = func() {
		for _, sub := range subs {
			_ = sub.Unsubscribe() // fails only on a closed connection
		}
	}
	for _, name := range []string{archive, AnyArchive} {
		sub, err := j.Conn().QueueSubscribe(q.subject(j, name), j.Names().Of("recorder"), func(msg *nats.Msg) { start(func() { respond(msg) }) })
		if err != nil {
			stop()
			return nil, err
		}
		subs = append(subs, sub)
	}
	return stop, nil
}
