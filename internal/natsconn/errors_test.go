package natsconn

import (
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

func TestAServerThatIsShuttingDownIsNotFull(t *testing.T) {
	for cause, full := range map[error]bool{server.ErrStoreClosed: false, server.ErrMaxBytes: true} {
		sent := server.NewJSStreamStoreFailedError(cause)
		err := &jetstream.APIError{Code: sent.Code, ErrorCode: jetstream.ErrorCode(sent.ErrCode), Description: sent.Description}
		if IsFull(err) != full || IsTransient(err) == full {
			t.Errorf("%v: full %t, transient %t", err, IsFull(err), IsTransient(err))
		}
	}
}

func TestAnElectionIsWaitedOutInTheOlderAPIToo(t *testing.T) {
	if !IsTransient(&nats.APIError{ErrorCode: nats.ErrorCode(server.JSClusterNotAvailErr)}) || IsTransient(nats.ErrStreamNotFound) {
		t.Error("want a cluster with no leader to be waited for, and a missing stream not")
	}
}
