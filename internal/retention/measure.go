package retention

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/topology"
)

// Measure measures storage now. It makes each request once, and leaves out the quotas of a recorder or an account that does not answer.
func Measure(ctx context.Context, j *journal.Journal) (Quotas, error) {
	var (
		archive control.ArchiveUsage
		account topology.Account
		asking  sync.WaitGroup
	)
	asking.Go(func() { archive, _ = control.MeasureArchive.Ask(ctx, j, control.AnyArchive, struct{}{}) })
	asking.Go(func() {
		if info, err := j.Conn().JS.AccountInfo(ctx); err == nil {
			account.Info = *info
		}
	})
	log, objects, err := measureStreams(ctx, j)
	asking.Wait()
	return quotasOf(log, objects, archive, account), err
}

// measureStreams needs no permission but a reader's.
func measureStreams(ctx context.Context, j *journal.Journal) (log, objects jetstream.StreamInfo, err error) {
	var asking sync.WaitGroup
	asking.Go(func() {
		if stream, err := j.Conn().JS.Stream(ctx, topology.ObjectStream(j.Names().Objects())); err == nil {
			objects = *stream.CachedInfo()
		}
	})
	stream, err := j.Conn().JS.Stream(ctx, j.Names().Stream())
	asking.Wait()
	if err != nil {
		return log, objects, fmt.Errorf("measure storage: %w", err)
	}
	return *stream.CachedInfo(), objects, nil
}

// quotasOf returns the quotas that have a limit.
func quotasOf(log, objects jetstream.StreamInfo, archive control.ArchiveUsage, account topology.Account) Quotas {
	once := journal.Size{Inline: 1, Objects: 1}
	withFile := once
	if archive != (control.ArchiveUsage{}) {
		withFile = journal.Size{Inline: 2, Objects: 2}
	}
	logBytes, objectBytes := int64(log.State.Bytes), int64(objects.State.Bytes)
	tier := account.Tier(log.Config.Storage, log.Config.Replicas)
	all := Quotas{
		{Name: "storage.maxBytes", Used: logBytes + objectBytes + archive.Files, Limit: topology.LimitOf(log.Config), Files: archive.Files, Copies: withFile},
		{Name: "the data directory's disk", Used: archive.Disk - archive.Free, Limit: archive.Disk, Files: archive.Files, Copies: withFile},
		{Name: "the inodes of the data directory's disk", Used: archive.Inodes - archive.FreeInodes, Limit: archive.Inodes, Inodes: true},
		{Name: "the NATS account's storage", Used: tier.Used, Limit: tier.Limit, Copies: once},
		{Name: "stream " + log.Config.Name, Used: logBytes, Limit: log.Config.MaxBytes, Copies: journal.Size{Inline: 1}},
		{Name: "stream " + objects.Config.Name, Used: objectBytes, Limit: objects.Config.MaxBytes, Copies: journal.Size{Objects: 1}},
	}
	return slices.DeleteFunc(all, func(q Quota) bool { return q.Limit <= 0 })
}
