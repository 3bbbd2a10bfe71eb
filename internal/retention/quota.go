package retention

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"sync"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/llm"
)

// maxReserve caps the part of a budget that new calls may not use, which is otherwise a fifth.
const maxReserve = 512 << 20

// Budget is one limit on storage, in bytes.
type Budget struct {
	Name        string
	Used, Limit int64
	// Files is the part of Used that is known to be session files, which a prune leaves.
	Files int64
}

func (b Budget) reserve() int64 { return min(b.Limit/5, maxReserve) }

// Room is every limit that a namespace's storage is under.
type Room []Budget

// Left returns how many bytes may be stored before new calls are refused.
func (r Room) Left() int64 {
	left := int64(math.MaxInt64)
	for _, b := range r {
		left = min(left, b.Limit-b.reserve()-b.Used)
	}
	return left
}

// Refusal says why new calls are refused, once a budget is into its reserve. It is otherwise nil.
func (r Room) Refusal() *llm.Failure { return r.within(1, "new calls are refused") }

// Cutoff says why running attempts must end, once half of a reserve is gone. The rest is for closing events.
func (r Room) Cutoff() *llm.Failure { return r.within(2, "the attempt was ended") }

func (r Room) within(part int64, consequence string) *llm.Failure {
	size := func(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }
	for _, b := range r {
		if b.Limit-b.Used > b.reserve()/part {
			continue
		}
		files := ""
		if b.Files > 0 {
			files = fmt.Sprintf(", %s of it by session files", size(b.Files))
		}
		return llm.Failf(llm.CodeStorageFull, "%s: %s of %s (%s) is used%s; make room with `llmbus prune` or `llmbus delete`",
			consequence, size(b.Used), b.Name, size(b.Limit), files)
	}
	return nil
}

// Measure measures storage now. It asks each question once and leaves out what
// only the recorder, the object store or the account could have said and did not.
func Measure(ctx context.Context, j *journal.Journal) (Room, error) {
	var (
		objects int64
		archive control.ArchiveUsage
		account *jetstream.AccountInfo
		asking  sync.WaitGroup
	)
	asking.Go(func() { archive, _ = control.MeasureArchive.Ask(ctx, j, control.AnyArchive, struct{}{}) })
	asking.Go(func() { account, _ = j.Conn().JS.AccountInfo(ctx) })
	asking.Go(func() {
		if stream, err := j.Conn().JS.Stream(ctx, topology.ObjectStream(j.Names().Objects())); err == nil {
			objects = int64(stream.CachedInfo().State.Bytes)
		}
	})
	stream, err := j.Conn().JS.Stream(ctx, j.Names().Stream())
	if asking.Wait(); err != nil {
		return nil, fmt.Errorf("measure storage: %w", err)
	}
	var room Room
	add := func(b Budget) {
		if b.Limit > 0 {
			room = append(room, b)
		}
	}
	info := stream.CachedInfo()
	add(Budget{"storage.maxBytes", int64(info.State.Bytes) + objects + archive.Files, topology.LimitOf(info.Config), archive.Files})
	add(Budget{"the data directory's disk", archive.Disk - archive.Free, archive.Disk, archive.Files})
	if account != nil {
		add(accountBudget(account, info.Config))
	}
	return room, nil
}

// StoredBytes returns the size of the logs and their objects.
func StoredBytes(ctx context.Context, j *journal.Journal) (total int64, err error) {
	for _, name := range []string{j.Names().Stream(), topology.ObjectStream(j.Names().Objects())} {
		info, err := j.Conn().StreamInfo(ctx, name)
		if err != nil {
			return 0, err
		}
		total += int64(info.State.Bytes)
	}
	return total, nil
}

// AccountRoom returns how many more bytes of messages the account takes. A batch
// must stay within that: the server would store a part of it, and not answer.
func AccountRoom(ctx context.Context, j *journal.Journal) (left int64, err error) {
	err = j.Conn().RetryRequest(ctx, func(ctx context.Context) error {
		account, err := j.Conn().JS.AccountInfo(ctx)
		if err != nil {
			return err
		}
		config := j.Stream().CachedInfo().Config
		left = math.MaxInt64
		if b := accountBudget(account, config); b.Limit > 0 {
			left = max(b.Limit-b.Used, 0) / int64(max(config.Replicas, 1))
		}
		return nil
	})
	return left, err
}

func accountBudget(account *jetstream.AccountInfo, config jetstream.StreamConfig) Budget {
	// Usage counts every replica. So does an account's single limit, but a tier's is for one.
	tier, tiered := account.Tiers["R"+strconv.Itoa(config.Replicas)]
	copies := int64(config.Replicas)
	if !tiered {
		tier, copies = account.Tier, 1
	}
	if config.Storage == jetstream.MemoryStorage {
		return Budget{Name: "the NATS account's memory", Used: int64(tier.Memory), Limit: tier.Limits.MaxMemory * copies}
	}
	return Budget{Name: "the NATS account's storage", Used: int64(tier.Store), Limit: tier.Limits.MaxStore * copies}
}
