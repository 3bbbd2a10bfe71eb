package adapt

import (
	"slices"
	"strings"
	"unicode"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/models"
)

// checkMedia refuses, since the model would otherwise answer about what it has not seen.
func (f *fitting) checkMedia() (failure *llm.Failure) {
	check := func(b *llm.Block, support models.Support, types []string) {
		switch {
		case support == models.No:
			failure = llm.Unsupported("messages", "the model takes no %ss", b.Type)
		case b.MediaType != "" && types != nil && f.AtVendor && !slices.Contains(types, b.MediaType):
			failure = llm.Unsupported("messages", "the model takes no %s of type %.80q, only %s", b.Type, b.MediaType, strings.Join(types, ", "))
		}
	}
	f.eachBlock(func(b *llm.Block) {
		switch {
		case b.Type == llm.BlockImage:
			check(b, f.Facts.Images, f.imageTypes)
		case b.Type == llm.BlockDocument && b.Text == "" && !strings.HasPrefix(b.MediaType, "text/") && !strings.HasPrefix(b.URL, "data:text/"):
			check(b, f.Facts.Documents, f.documentTypes)
		}
	})
	return failure
}

// attribution begins the line with which Claude Code tells Anthropic of itself. It has a nonce, which defeats other vendors' caches.
const attribution = "x-anthropic-billing-header:"

func (f *fitting) dropAttribution() {
	if f.AsSent || f.Dialect == llm.Anthropic {
		return
	}
	blocks := f.Instructions()
	i := slices.IndexFunc(blocks, func(b llm.Block) bool { return strings.HasPrefix(b.Text, attribution) })
	if i < 0 {
		return
	}
	blocks = slices.Clone(blocks)
	_, rest, _ := strings.Cut(blocks[i].Text, "\n")
	blocks[i].Text = strings.TrimLeft(rest, "\r\n")
	if blocks[i].Text == "" {
		blocks = slices.Delete(blocks, i, i+1)
	}
	f.setSystem(blocks)
	f.Change("system", llm.Dropped, "its attribution line is for Anthropic alone")
}

// Reminder returns mid-conversation instructions as text for a user's turn, and the reason of that change.
func Reminder(m llm.Message) (text, reason string) {
	return "<system>\n" + m.Text() + "\n</system>", "a system message in mid-conversation is sent as user text"
}

func (f *fitting) fitLateSystem() *llm.Failure {
	if f.Facts.LateSystem != models.No {
		return nil
	}
	f.joinOpeningMessages()
	f.Messages = slices.Clone(f.Messages)
	for i, m := range f.Messages {
		if m.Role != llm.RoleSystem {
			continue
		}
		if slices.ContainsFunc(m.Content, isNative) {
			return llm.Unsupported("messages", "the model takes no system message in mid-conversation, and this one holds more than text")
		}
		text, reason := Reminder(m)
		f.Messages[i] = llm.User(llm.Block{Type: llm.BlockText, Text: text, Cache: m.Content[len(m.Content)-1].Cache})
		f.Change("messages", llm.Replaced, reason)
	}
	return nil
}

// joinOpeningMessages makes one of a client's first system messages, since the second is late too.
func (f *fitting) joinOpeningMessages() {
	beginsMessage := func(b llm.Block) bool { return rawjson.Member(b.Native.In(f.Dialect), codec.MessageMember) != nil }
	if blocks := f.Instructions(); len(blocks) > 1 && slices.ContainsFunc(blocks[1:], beginsMessage) && !slices.ContainsFunc(blocks, isNative) {
		f.setSystem([]llm.Block{llm.Text(f.SystemText())})
		f.Change("system", llm.Replaced, "the model takes one system message, so they are joined")
	}
}

func isNative(b llm.Block) bool { return b.Type == llm.BlockNative }

// fitLastMessage fits a conversation that ends with the assistant's words, for the model to go on from.
func (f *fitting) fitLastMessage() {
	last := f.Messages[len(f.Messages)-1]
	// A paused turn of the provider's own tools goes back as it came, and a client's own members may say "prefix".
	if last.Role != llm.RoleAssistant || last.ToolCalls() != nil || slices.ContainsFunc(last.Content, isNative) || last.Native.Dialect == f.Dialect {
		return
	}
	if f.Facts.Prefill.Refused(f.thinks()) {
		f.say("Continue from exactly where your last message ends, without repeating it.")
		f.Change("messages", llm.Added, "the model takes no last message from the assistant, so a user's asks it to continue")
		return
	}
	end := len(last.Content) - 1
	if !f.trimmedPrefill || !f.mayBeLimited() || end < 0 || last.Content[end].Type != llm.BlockText {
		return
	}
	if trimmed := strings.TrimRightFunc(last.Content[end].Text, unicode.IsSpace); trimmed != last.Content[end].Text {
		last.Content = slices.Clone(last.Content)
		last.Content[end].Text = trimmed
		f.Messages = append(slices.Clone(f.Messages[:len(f.Messages)-1]), last)
		f.Change("messages", llm.Dropped, "the assistant's last message may not end in white space")
	}
}
