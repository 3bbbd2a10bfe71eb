package natsconn

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// JetStream error codes that nats.go has no name for.
const (
	codeAccountFull        = 10002
	codeClusterUnavailable = 10008
	codeNotLeader          = 10009
	codeServerFull         = 10023
	codeSequenceNotFound   = 10043
	codeDeleteFailed       = 10057
	codeStoreFailed        = 10077
	codeStreamOffline      = 10118
	codeBatchIncomplete    = 10176
	codeTooManyBatches     = 10210
)

var (
	// ErrUnavailable marks a request that got no answer and is safe to repeat.
	ErrUnavailable = errors.New("JetStream did not answer")
	// ErrClosed marks a request on a connection that will not reconnect.
	ErrClosed = errors.New("the connection to the bus is closed")
)

var transientErrors = []error{
	ErrUnavailable, context.DeadlineExceeded, nats.ErrTimeout, nats.ErrNoResponders,
	nats.ErrReconnectBufExceeded, nats.ErrDisconnected, nats.ErrConnectionReconnecting,
	nats.ErrNoStreamResponse, nats.ErrConsumerNotActive, nats.ErrConsumerLeadershipChanged,
	jetstream.ErrNoStreamResponse, jetstream.ErrAsyncPublishTimeout, jetstream.ErrInvalidJSAck,
}

// IsTransient reports whether the same request may succeed once the server is back or has caught up.
func IsTransient(err error) bool {
	if api := apiError(err); api != nil {
		return HasCode(api, codeClusterUnavailable, codeNotLeader, codeStreamOffline, codeBatchIncomplete, codeTooManyBatches) ||
			api.Code == http.StatusTooManyRequests || isShuttingDown(api)
	}
	if _, broken := errors.AsType[net.Error](err); broken {
		return true // a large publish writes to the socket itself, so it sees the broken socket before nats.go does
	}
	return slices.ContainsFunc(transientErrors, func(transient error) bool { return errors.Is(err, transient) })
}

// IsFull reports whether the stream, the account or the server refused a write for lack of space.
func IsFull(err error) bool {
	return HasCode(err, codeAccountFull, codeServerFull, codeStoreFailed) && !isShuttingDown(apiError(err))
}

// HasCode reports whether err is a JetStream error with one of the codes.
func HasCode(err error, codes ...jetstream.ErrorCode) bool {
	api := apiError(err)
	return api != nil && slices.Contains(codes, api.ErrorCode)
}

// isShuttingDown goes by the description, since a closed store and a full one share a code.
func isShuttingDown(api *jetstream.APIError) bool {
	return HasCode(api, codeStoreFailed, codeDeleteFailed) && api.Description == "store is closed"
}

func apiError(err error) *jetstream.APIError {
	// Object stores and buckets are read through nats.go's older API, which has its own error type.
	if older, ok := errors.AsType[*nats.APIError](err); ok {
		return &jetstream.APIError{Code: older.Code, ErrorCode: jetstream.ErrorCode(older.ErrorCode), Description: older.Description}
	}
	api, _ := errors.AsType[*jetstream.APIError](err)
	return api
}
