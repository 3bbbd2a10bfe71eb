package explain

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

// stall is the shortest silence or lateness that a note mentions.
const stall = second

// label writes each segment's label and note, so that the CLI and the page agree.
func (c *Call) label() {
	for i := range c.Segments {
		s := &c.Segments[i]
		s.Label = string(s.Kind)
		if s.Attempt == 0 {
			continue
		}
		switch a := &c.Attempts[s.Attempt-1]; s.Kind {
		case Failed:
			s.Label, s.Note = fmt.Sprintf("attempt %d failed", a.Attempt), a.failureNote()
		case FirstChunk:
			s.Label, s.Note = "to first chunk", fmt.Sprintf("attempt %d on %s", a.Attempt, a.target())
			if a.Replayed {
				s.Note += ", replayed"
			}
		case Streaming:
			s.Note = a.streamNote()
		case Wait:
			s.Note = a.Retry.note(s.DurationMs)
			if a.Retry.Fallback != "" {
				s.Label = "fallback"
			}
		}
	}
}

// target names where the attempt went, as route/model.
func (a *Attempt) target() string {
	if a.Route == "" && a.Model == "" {
		return "no route"
	}
	if a.Member != "" {
		return a.Route + "/" + a.Model + " (" + a.Member + ")"
	}
	return strings.Trim(a.Route+"/"+a.Model, "/")
}

func (a *Attempt) failureNote() string {
	f := a.Failure
	note := string(f.Code)
	if f.Status != 0 {
		note += fmt.Sprintf(" %d", f.Status)
	}
	note += " on " + a.target()
	if a.Chunks > 0 {
		note += " after " + a.chunks()
	}
	if f.RequestID != "" {
		note += ", request " + f.RequestID
	}
	return note
}

func (a *Attempt) chunks() string {
	return humanize.Comma(int64(a.Chunks)) + " " + english.PluralWord(a.Chunks, "chunk", "")
}

func (a *Attempt) streamNote() string {
	note := a.chunks()
	if took := a.DurationMs - a.FirstChunkMs; a.Usage != nil && a.Usage.OutputTokens > 0 && took >= tenth {
		note += fmt.Sprintf(", %.0f tokens/s", float64(a.Usage.OutputTokens)*float64(second)/float64(took))
	}
	if a.LongestGapMs >= stall {
		note += ", silent for up to " + a.LongestGapMs.String()
	}
	if a.Finish == llm.FinishMaxTokens {
		note += ", cut off at the token limit"
	}
	if a.Finish == llm.FinishPaused {
		note += ", paused by the provider"
	}
	return note
}

func (r *Retry) note(took Ms) string {
	planned := Ms(max(r.DelayMs, 0))
	var note string
	switch {
	case r.Fallback != "":
		note = fmt.Sprintf("to %s (%s)", r.Fallback, r.Reason)
	case r.Reason == retry.RetryAfter:
		note = planned.String() + " set by Retry-After"
	case r.Reason == retry.WithoutImages:
		note = "to resend without images"
	case r.Reason == retry.OtherKey:
		note = "to go on with another key or deployment"
	case r.Reason == retry.Backoff:
		note = planned.String() + " of backoff"
	default:
		note = planned.String() + " planned"
	}
	if late := took - planned; late >= stall {
		note += ", and the retrier was " + late.String() + " late"
	}
	return note
}
