package journal

import (
	"encoding/json"
	"errors"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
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
