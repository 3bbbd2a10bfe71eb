package stable

import (
	"crypto/sha256"
	"maps"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/internal/redact"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/replayer"
)

// reply is the chunks of all the attempts at one call.
type reply struct {
	digest [sha256.Size]byte // of all but the states
	// states are the provider's private ones, such as signatures, as JSON.
	states []string
}

// replyAt returns the reply to the request with which a log begins.
func replyAt(log []events.Event) (r reply) {
	var chunks []byte
	for _, e := range log {
		if e.Kind() == events.KindOutcome {
			break
		}
		run, ok := e.Data.(*events.Run)
		for i := 0; ok && i < len(run.Chunks); i++ {
			c := run.Chunks[i]
			if c.ReplayState != nil && !redact.IsRemoved(c.ReplayState) { // what was redacted must not come back, nor replace a real state
				r.states = append(r.states, string(rawjson.Marshal(c.ReplayState)))
				c.ReplayState, chunks = nil, append(chunks, '+')
			}
			if c.Native != nil && isEncrypted([]byte(c.Native.JSON)) {
				r.states = append(r.states, string(c.Native.JSON))
				c.Native, chunks = nil, append(chunks, '+')
			}
			chunks, _ = c.AppendJSON(chunks) // it was read from JSON
		}
	}
	r.digest = sha256.Sum256(chunks)
	return r
}

func isEncrypted(item []byte) bool {
	return rawjson.StringAt(item, "encrypted_content") != ""
}

// earlierStates gives a reply the private states that the same reply to the same request had before. A provider
// signs anew each time, and a recording cannot do without: a call that is recorded later must send them back.
func earlierStates(sessions []*session, previous Files, matching replayer.Matching) *strings.Replacer {
	type exchange struct {
		request string
		reply   [sha256.Size]byte
	}
	var all []*session
	for _, number := range slices.Sorted(maps.Keys(previous)) {
		if old := new(session); old.load(previous[number]) == nil {
			all = append(all, old)
		}
	}
	earliest, isNew := map[exchange][]string{}, len(all)
	var pairs []string
	for n, s := range append(all, sessions...) {
		for i, request := range matching.RequestKeys(s.log) {
			r := replyAt(s.log[i:])
			key := exchange{request, r.digest}
			if earliest[key] == nil {
				earliest[key] = r.states
			}
			for place := 0; n >= isNew && place < len(r.states); place++ {
				pairs = append(pairs, r.states[place], earliest[key][place])
			}
		}
	}
	return strings.NewReplacer(pairs...)
}
