package worstcase

import (
	"regexp"

	"github.com/llmbus/llmbus/pkg/money"
)

// These are facts about the vendors in late 2026, or allowances that are above them.

const (
	// unknownContext and unknownOutput stand in for a model that the table does not have.
	unknownContext, unknownOutput = 1 << 20, 1 << 17
	// imageTokens is above the most that a vendor counts for an image: 48,169, for gpt-4o-mini.
	imageTokens = 50_000
	// toolPromptTokens is for the instructions that a provider adds to a request with tools, and vendorToolTokens for each tool that it defines.
	toolPromptTokens, vendorToolTokens = 700, 5_000
	// toolResultTokens is the allowance for what one use of a vendor's tool adds to the prompt.
	toolResultTokens = 50_000
	// unknownCacheFactor times the price of input is the most that a vendor charges for a cache write.
	unknownCacheFactor = 2
)

var (
	// toolFee is the allowance for one use of a vendor's tool.
	toolFee = money.MustParse("0.05")

	// clientTool matches the types of tool that a vendor defines and the client runs.
	clientTool = regexp.MustCompile(`^(bash|text_editor|computer|memory|local_shell|shell|apply_patch)(_|$)`)
	// storedItem and media match a block of a dialect's own that stands for more than its text.
	storedItem = regexp.MustCompile(`"item_reference"`)
	media      = regexp.MustCompile(`"(file_id|file_data|file_url|image_url|video_url|audio_url|fileUri|inlineData|source)"`)
)

// surcharges has, for each field that can raise the price, the values that do not.
var surcharges = map[string][]string{
	"service_tier":  {"auto", "default", "flex", "standard", "standard_only"},
	"serviceTier":   {"flex", "standard"},
	"speed":         {"standard"},
	"inference_geo": {"global"},
	"audio":         nil,
	"models":        nil, // a router's own fallbacks
	"fallbacks":     nil,
}
