package adapt

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/models"
)

func (f *fitting) fitSampling() {
	o := &f.Options
	if f.Facts.Sampling.Refused(f.thinks()) {
		f.dropSampling()
	}
	if o.Temperature != nil && o.TopP != nil && f.Facts.TemperatureWithTopP.Refused(f.thinks()) {
		o.TopP = nil
		f.Change("options.topP", llm.Dropped, "the model does not take it beside a temperature")
	}
	highest := f.Facts.MaxTemperature
	if f.isLimited() {
		highest = cmp.Or(highest, f.temperature)
		o.TopP = f.within("options.topP", o.TopP, 1)
	}
	if highest > 0 {
		o.Temperature = f.within("options.temperature", o.Temperature, highest)
	}
}

// dropSampling leaves a client's default values, which every model takes.
func (f *fitting) dropSampling() {
	o, reason, lowestTopP := &f.Options, "the model does not take it", 1.0
	if f.Facts.Sampling == models.WithoutThinking {
		reason, lowestTopP = reason+" while it thinks", cmp.Or(f.thinkingTopP, 1)
	}
	if o.Temperature != nil && (!f.AsSent || *o.Temperature != 1) {
		o.Temperature = nil
		f.Change("options.temperature", llm.Dropped, reason)
	}
	if o.TopP != nil && (!f.AsSent || *o.TopP < lowestTopP) {
		o.TopP = nil
		f.Change("options.topP", llm.Dropped, reason)
	}
	for _, name := range f.samplingExtras {
		if value := f.extra(name); rawjson.Present(value) && !rawjson.Equal(value, []byte("0")) {
			f.setExtra(nil, name)
			f.Change(name, llm.Dropped, reason)
		}
	}
}

func (f *fitting) within(field string, value *float64, highest float64) *float64 {
	if value == nil || *value >= 0 && *value <= highest {
		return value
	}
	fitted := min(max(*value, 0), highest)
	f.Change(field, llm.Replaced, fmt.Sprintf("the model takes 0 to %g, so it is %g", highest, fitted))
	return &fitted
}

func (f *fitting) fitMaxTokens() {
	asked, most := f.Options.MaxTokens, int(f.Facts.MaxOutput)
	switch {
	case asked > most && most > 0 && (!f.AsSent || !f.lowersOutput):
		f.Options.MaxTokens = most
		f.Change("options.maxTokens", llm.Replaced, fmt.Sprintf("the model writes at most %d tokens", most))
	case asked > 0 && asked < f.minOutput && f.isLimited():
		f.Options.MaxTokens = f.minOutput
		f.Change("options.maxTokens", llm.Replaced, fmt.Sprintf("the provider takes no limit under %d", f.minOutput))
	}
}

// checkStops refuses, since a reply that ran past a stop sequence would be a wrong one.
func (f *fitting) checkStops() *llm.Failure {
	const field = "options.stop"
	isBlank := func(stop string) bool { return strings.TrimSpace(stop) == "" }
	switch stops, most := f.Options.Stop, int(f.Facts.MaxStops); {
	case len(stops) > 0 && f.Facts.Stop.Refused(f.thinks()):
		return llm.Unsupported(field, "the model takes no stop sequences")
	case len(stops) > most && most > 0:
		return llm.Unsupported(field, "the model takes at most %d stop sequences", most)
	case f.noBlankStop && f.AtVendor && slices.ContainsFunc(stops, isBlank):
		return llm.Unsupported(field, "the model takes no stop sequence that is only white space")
	default:
		return nil
	}
}
