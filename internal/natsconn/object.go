package natsconn

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"slices"
	"strings"

	"github.com/goccy/go-json"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/pkg/events"
)

// ChunkSubject is where an object store keeps the chunks of the object with that NUID.
func ChunkSubject(bucket, nuid string) string { return "$O." + bucket + ".C." + nuid }

// MetaSubject is where an object store keeps an object's description.
func MetaSubject(bucket, name string) string {
	return "$O." + bucket + ".M." + base64.URLEncoding.EncodeToString([]byte(name))
}

// PutObject stores an object named <session>/<id>, in the format that every NATS client reads.
// It returns the stream sequences of the messages that it stored, also if it fails.
//
// nats.go's Put would leave text that a delete cannot reach: after a failure it purges the chunks without
// overwriting them, and after a crash nothing says whose they are. Here their NUID is <session>.<unique id>.
func (c *Conn) PutObject(ctx context.Context, bucket, name string, data []byte) (stored []uint64, err error) {
	publish := func(msg *nats.Msg) error {
		ack, err := c.JS.PublishMsg(ctx, msg)
		if err == nil {
			stored = append(stored, ack.Sequence)
		}
		return err
	}
	session, _, _ := strings.Cut(name, "/")
	// Erasing costs a block's write for each chunk, so chunks are as large as they can be.
	chunkSize := c.MessageLimit()
	digest := sha256.New()
	digest.Write(data)
	info := jetstream.ObjectInfo{
		ObjectMeta: jetstream.ObjectMeta{Name: name, Opts: &jetstream.ObjectMetaOptions{ChunkSize: uint32(chunkSize)}},
		Bucket:     bucket, NUID: session + "." + events.NewID(),
		Size: uint64(len(data)), Digest: jetstream.GetObjectDigestValue(digest),
	}
	for chunk := range slices.Chunk(data, chunkSize) {
		if err := publish(&nats.Msg{Subject: ChunkSubject(bucket, info.NUID), Data: chunk}); err != nil {
			return stored, err
		}
		info.Chunks++
	}
	meta := &nats.Msg{Subject: MetaSubject(bucket, name), Header: nats.Header{jetstream.MsgRollup: {jetstream.MsgRollupSubject}}}
	if meta.Data, err = json.Marshal(info); err == nil {
		err = publish(meta)
	}
	return stored, err
}
