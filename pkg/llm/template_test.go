package llm_test

import (
	"fmt"
	"strings"
	"testing"
)

// The chat decoder only compares an event that repeats the one before but for its text. Spaces that differ make it decode each.
func TestAChatEventThatRepeatsTheLastReadsAsIfItDidNot(t *testing.T) {
	texts := []string{`"a"`, `"b"`, `"\"\\\n"`, `""`, `"é"`, `"\ud83e"`, `"\udd8a"`, `"c"`, `null`, `"d"`, `"e"`, `"f","new":1`, `"g"`, `"h"`}
	for _, event := range []string{
		`"id":"r","choices":[{"index":0,"delta":{"content":%s},"logprobs":null}],"usage":null,"obfuscation":"%d"`,
		`"p":"%[2]d","choices":[{"index":0,"delta":{"content":null,"reasoning_content":%[1]s}}]`,
		`"choices":[{"index":0,"delta":{"reasoning":%s,"content":"%d"}}]`,
		`"choices":[{"index":0,"delta":{"tool_calls":[{"index":0,"id":"c1","function":{"name":"f","arguments":%s}}]}}],"p":"%d"`,
		`"choices":[{"index":0,"delta":{"content":%s},"logprobs":{"content":[{"token":"t"}]}}],"p":"%d"`,
		`"choices":[{"index":0,"delta":{"content":%s,"annotations":[1]}}],"p":"%d"`,
		`"choices":[{"index":0,"delta":{"content":%s}}],"number":%d`,
	} {
		for _, last := range []string{`"i"`, `"\x"`, "\"\t\"", `"i`} {
			var alike, unlike string
			for i, text := range append(texts, last) {
				alike += events("{" + fmt.Sprintf(event, text, i) + "}")
				unlike += events("{" + strings.Repeat(" ", len(texts)-i) + fmt.Sprintf(event, text, i) + "}")
			}
			got := chat.answering(t, nowhere, alike+chat.finish()).ask(t, hello)
			equal(t, event+" ending in "+last, got.chunks, chat.answering(t, nowhere, unlike+chat.finish()).ask(t, hello).chunks)
		}
	}
}
