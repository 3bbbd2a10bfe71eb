package mock

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestParseSequence(t *testing.T) {
	const all = ` success, slow_success, reasoning_success, tool_call_success, max_tokens, empty, empty_body,
		connection_refused, connection_reset, no_headers, stream_disconnect, partial_disconnect, stream_eof, partial_eof,
		stall, keepalive_only, split_bytes, malformed_json, malformed_event, in_stream_error, wrong_content_type,
		rate_limit, server_error, service_unavailable, auth_error, invalid_request, context_overflow, quota_exceeded,
		payload_too_large, random,`
	steps, err := ParseSequence(all)
	if err != nil || !slices.EqualFunc(steps, Behaviours(), func(s Step, b Behaviour) bool { return s.Behaviour == b }) {
		t.Errorf("steps = %v, %v", steps, err)
	}
	for list, says := range map[string]string{" , ": "empty", "success,triumph": `entry 2 of the sequence: unknown behaviour "triumph"`} {
		if _, err := ParseSequence(list); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q: err = %v, want it to say %s", list, err, says)
		}
	}
}

func TestParseWeights(t *testing.T) {
	w, err := ParseWeights(`success=48, slow_success = 10, partial_disconnect=10, connection_reset=5, stream_disconnect=5, empty=5,
		rate_limit=5, server_error=4, max_tokens=2, stall=2, service_unavailable=2, partial_eof=1, malformed_json=1.0,`)
	if err != nil || !maps.Equal(w, defaultWeights()) {
		t.Errorf("weights = %v, %v", w, err)
	}
	for list, says := range map[string]string{
		"": "at least one", "success=0": "at least one", "success": "behaviour=number", "success=x": "behaviour=number",
		"nope=1": `"nope"`, "random=1": "itself", "connection_refused=1": "cannot draw", "stall=1,stall=2": "twice", "stall=-1": "stall=-1", "stall=inf": "finite",
		"empty=1e308,stall=1e308": "out of range",
	} {
		if _, err := ParseWeights(list); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q: err = %v, want it to say %s", list, err, says)
		}
	}
}

func FuzzParsers(f *testing.F) {
	for _, list := range []string{"success,stall", " random ,", "success=1,stall=0", "empty=5e-324", "stall=0x1p-2", "=,="} {
		f.Add(list)
	}
	f.Fuzz(func(t *testing.T, list string) {
		if steps, err := ParseSequence(list); err == nil {
			if _, err := (Config{Script: steps}).complete(); err != nil || len(steps) == 0 {
				t.Errorf("accepted the sequence %v: %v", steps, err)
			}
		}
		w, err := ParseWeights(list)
		if err != nil {
			return
		}
		if b := newDice(w, 1, list).roll(); !(w[b] > 0) {
			t.Errorf("drew %s from %v", b, w)
		}
		var printed string
		for b, weight := range w {
			printed += fmt.Sprintf("%s=%v,", b, weight)
		}
		if again, err := ParseWeights(printed); err != nil || !maps.Equal(w, again) {
			t.Errorf("%v came back as %v, %v", w, again, err)
		}
	})
}

func FuzzDeltas(f *testing.F) {
	f.Add(DefaultText, 0)
	f.Add("🦊🦊 \xff\x80", 1)
	f.Fuzz(func(t *testing.T, text string, size int) {
		pieces := slices.Collect(deltas(text, size))
		broken := slices.ContainsFunc(pieces, func(p string) bool { return p == "" || utf8.ValidString(text) && !utf8.ValidString(p) })
		if strings.Join(pieces, "") != text || broken {
			t.Errorf("%q was cut into %q", text, pieces)
		}
	})
}
