package control

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/goccy/go-json"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/natsconn"
)

// AnyArchive sends a request to one running archive, whichever it is.
const AnyArchive = "any"

// ArchiveEndpoint is a request that a recorder serves, on the control subject archive.<archive id>.<name>.
type ArchiveEndpoint[Request, Reply any] struct {
	name    string
	timeout time.Duration
}

// The endpoints.
var (
	// ListSessions returns a page of summaries, newest first.
	ListSessions = ArchiveEndpoint[ListRequest, ListReply]{"list", 15 * time.Second}
	// SearchSessions is ListSessions for a filter with Grep. A page is what a short stretch of work has found, and may be empty.
	SearchSessions = ArchiveEndpoint[ListRequest, ListReply]{"search", time.Minute}
	// ReadArchive returns part of a session's file.
	ReadArchive = ArchiveEndpoint[ReadRequest, ReadReply]{"read", 30 * time.Second}
	// CheckFiles returns a page of what the archive holds on disk, for a prune.
	CheckFiles = ArchiveEndpoint[CheckRequest, CheckReply]{"check", 5 * time.Minute}
	// EraseSessions removes sessions that have left the stream, and says whether the archive had any.
	EraseSessions = ArchiveEndpoint[[]string, bool]{"erase", 5 * time.Minute}
	// MeasureArchive returns the size of the files and of their disk.
	MeasureArchive = ArchiveEndpoint[struct{}, ArchiveUsage]{"usage", time.Second}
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

// CheckRequest asks for the statuses that follow After. The files of
// sessions with no event after IdleSince are read back and checked.
type CheckRequest struct {
	IdleSince time.Time `json:"idleSince"`
	After     Cursor    `json:"after,omitzero"`
}

// CheckReply is a page. Every session that began at or before the position Known is on one.
type CheckReply struct {
	Files []FileStatus `json:"files"`
	Known uint64       `json:"known"`
	Next  Cursor       `json:"next,omitzero"`
}

// FileStatus says what an archive has of a session that the stream has too.
type FileStatus struct {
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

func (e ArchiveEndpoint[Request, Reply]) subject(j *journal.Journal, archive string) string {
	return j.Names().Control("archive." + archive + "." + e.name)
}

// Ask sends a request to an archive. The error is ErrNotRunning if its recorder is not there.
func (e ArchiveEndpoint[Request, Reply]) Ask(ctx context.Context, j *journal.Journal, archive string, request Request) (reply Reply, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	ctx, cancel := context.WithTimeout(ctx, e.timeout)
	defer cancel()
	msg, err := j.Conn().RequestWithContext(ctx, e.subject(j, archive), body)
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return reply, fmt.Errorf("the recorder of namespace %s is %w: start `llmbus serve`", j.Names().Namespace, ErrNotRunning)
	case err != nil:
		return reply, fmt.Errorf("ask the recorder: %w", err)
	case msg.Header.Get(micro.ErrorCodeHeader) != "":
		return reply, fmt.Errorf("the recorder: %s", msg.Header.Get(micro.ErrorHeader))
	}
	return reply, json.Unmarshal(msg.Data, &reply)
}

// ArchiveService is the nats micro service of one archive.
type ArchiveService struct {
	*natsconn.Service
	j       *journal.Journal
	archive string
}

// NewArchiveService starts a service with no endpoints.
func NewArchiveService(j *journal.Journal, archive string) (*ArchiveService, error) {
	service, err := j.Conn().AddService(micro.Config{
		Name: j.Names().Of("recorder"), Version: "1.0.0", Description: "Session files and their index",
		QueueGroup: j.Names().Of("recorder"), Metadata: map[string]string{"archive": archive},
	}, errorReply(errors.New("it is stopping")), j.Logger())
	return &ArchiveService{service, j, archive}, err
}

func errorReply(err error) natsconn.Reply {
	return natsconn.Reply{Code: "500", Description: strings.Join(strings.Fields(err.Error()), " ")}
}

// maxHandlers bounds the requests that one endpoint handles at a time.
const maxHandlers = 8

// Serve adds the endpoint to a service, under the archive's id and under AnyArchive.
func (e ArchiveEndpoint[Request, Reply]) Serve(ctx context.Context, s *ArchiveService, handle func(context.Context, Request) (Reply, error)) error {
	handler := s.Handler(maxHandlers, func(req micro.Request) natsconn.Reply {
		var request Request
		if err := json.Unmarshal(req.Data(), &request); err != nil {
			return errorReply(err)
		}
		reply, err := handle(ctx, request)
		if err != nil {
			return errorReply(err)
		}
		body, _ := json.Marshal(reply) // strings and numbers only
		return natsconn.Reply{Body: body}
	})
	return errors.Join(
		s.AddEndpoint(e.name, handler, micro.WithEndpointSubject(e.subject(s.j, s.archive))),
		s.AddEndpoint(e.name+"-any", handler, micro.WithEndpointSubject(e.subject(s.j, AnyArchive))),
	)
}
