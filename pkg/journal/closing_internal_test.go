package journal

import (
	"encoding/json"
	"errors"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

func TestAServerThatIsShuttingDownIsNotFull(t *testing.T) {
	for cause, full := range map[error]bool{server.ErrStoreClosed: false, server.ErrMaxBytes: true} {
		ack, err := json.Marshal(server.JSPubAckResponse{Error: server.NewJSStreamStoreFailedError(cause)})
		if err != nil {
			t.Fatal(err)
		}
		if got := readAck(ack).err; errors.Is(got, ErrFull) != full || unavailable(got) == full {
			t.Errorf("%s gives %v", ack, got)
		}
	}
}

func TestAnElectionIsWaitedOutInTheOlderAPIToo(t *testing.T) {
	if !unavailable(&nats.APIError{ErrorCode: nats.ErrorCode(server.JSClusterNotAvailErr)}) || unavailable(nats.ErrStreamNotFound) {
		t.Error("want a cluster with no leader to be waited for, and a missing stream not")
	}
}
