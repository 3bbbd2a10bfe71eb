package events

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
	"github.com/llmbus/llmbus/pkg/retry"
)

var updateSchemas = flag.Bool("update-schemas", false, "rewrite docs/schemas from the Go types")

const schemaDir = "../../docs/schemas"

func TestSchemasAreUpToDate(t *testing.T) {
	for eventType, definition := range definitions {
		want, err := json.MarshalIndent(schemaOf(t, definition.newData()), "", "  ")
		path := filepath.Join(schemaDir, strings.ReplaceAll(string(eventType), "/", "-")+".json")
		if want = append(want, '\n'); err == nil && *updateSchemas {
			err = os.WriteFile(path, want, 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
		// Git may check the file out with CRLF.
		if got, _ := os.ReadFile(path); strings.ReplaceAll(string(got), "\r\n", "\n") != string(want) {
			t.Errorf("%s is stale: run go generate ./pkg/events", path)
		}
	}
	if files, _ := filepath.Glob(filepath.Join(schemaDir, "*.json")); len(files) != len(definitions) {
		t.Errorf("%d schemas for %d event types: %v", len(files), len(definitions), files)
	}
}

func schemaOf(t *testing.T, d Data) *jsonschema.Schema {
	options := &jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[json.RawMessage](): {Description: "any JSON"},
		reflect.TypeFor[llm.RawJSON]():     {Type: "object"},
		reflect.TypeFor[money.USD]():       {Type: "number", Description: "US dollars, exact to twelve decimals"},
		reflect.TypeFor[[]byte]():          {Type: "string", ContentEncoding: "base64"},
		reflect.TypeFor[llm.Block]():       {Ref: "#/$defs/block"}, // it holds blocks itself
	}}
	options.TypeSchemas[reflect.TypeFor[Mark]()] = &jsonschema.Schema{Const: new(any(2))}
	enumerate(options, WaitApproval, WaitResult)
	enumerate(options, ToolNotRun, ToolUnknown)
	enumerate(options, llm.RoleUser, llm.RoleAssistant, llm.RoleSystem)
	enumerate(options, llm.BlockText, llm.BlockReasoning, llm.BlockImage, llm.BlockDocument, llm.BlockNative, llm.BlockEmbedding, llm.BlockToolCall, llm.BlockToolResult)
	enumerate(options, llm.ChunkBlockStart, llm.ChunkTextDelta, llm.ChunkReasoningDelta, llm.ChunkToolCallDelta, llm.ChunkBlockEnd,
		llm.ChunkNativeDelta, llm.ChunkNativeEvent, llm.ChunkUsage, llm.ChunkFinish)
	enumerate(options, llm.FinishStop, llm.FinishToolCalls, llm.FinishMaxTokens, llm.FinishPaused, llm.FinishError, llm.FinishAborted)
	enumerate(options, llm.Added, llm.Dropped, llm.Replaced)
	enumerate(options, retry.Backoff, retry.RetryAfter, retry.WithoutImages, retry.OtherKey, retry.NoFirstChunk, retry.NotRetryable, retry.RetriesSpent, retry.RetryAfterTooLong, retry.Cooldown, retry.Stopped)
	enumerate(options, llm.OtherKey, llm.OtherRoute)
	infer := func(of reflect.Type) (s *jsonschema.Schema, hasBlocks bool) {
		s, err := jsonschema.ForType(of, options)
		if err != nil {
			t.Fatal(err)
		}
		return s, adjust(s)
	}
	s, hasBlocks := infer(reflect.TypeOf(d).Elem())
	s.Schema, s.Title = "https://json-schema.org/draft/2020-12/schema", "The data of an llmbus event of type "+string(d.EventType())
	if hasBlocks {
		type blockFields llm.Block
		block, _ := infer(reflect.TypeFor[blockFields]())
		s.Defs = map[string]*jsonschema.Schema{"block": block}
	}
	return s
}

func enumerate[T ~string](options *jsonschema.ForOptions, values ...T) {
	s := &jsonschema.Schema{Type: "string"}
	for _, value := range values {
		s.Enum = append(s.Enum, string(value))
	}
	options.TypeSchemas[reflect.TypeFor[T]()] = s
}

// adjust lets an object gain fields within a format, and says that an optional
// field is left out rather than null. It reports whether the schema has a reference.
func adjust(s *jsonschema.Schema) (refers bool) {
	if s.Properties != nil {
		s.AdditionalProperties = nil
	}
	for name, field := range s.Properties {
		if len(field.Types) > 0 && !slices.Contains(s.Required, name) {
			field.Type, field.Types = strings.Join(field.Types[1:], ""), nil
		}
		refers = adjust(field) || refers
	}
	return s.Items != nil && adjust(s.Items) || refers || s.Ref != ""
}
