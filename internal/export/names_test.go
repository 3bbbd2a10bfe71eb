package export_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/llmbus/llmbus/internal/export"
	"github.com/llmbus/llmbus/internal/redact"
	"github.com/llmbus/llmbus/pkg/events"
)

func TestAnExportReplacesTheFilesOfItsSessionsAndNoOthers(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	header := func(id string, createdAt int, customer string) string {
		return fmt.Sprintf(`{"type":"session","version":2,"id":%q,"createdAt":%d,"labels":{"customer":%q}}`+"\n", id, createdAt, customer)
	}
	write := func(dir, name, text string) export.Log {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		return events.ReadPath(filepath.Join(dir, name))
	}
	write(dir, "notes.jsonl", "{}\n")
	write(dir, "s.jsonl", header("s", 0, "bob"))
	logs := []export.Log{
		write(dir, "session.jsonl", header("first", 0, "quill")),   // a recording, redacted where it is
		write(dir, "quill-7.jsonl", header("quill-7", 5, "quill")), // an earlier export, with no rule
		write(t.TempDir(), "s.jsonl", header("s", 0, "quill")),     // another recording's session of the same id
	}
	redactor, err := redact.New([]string{"quill=>x"}, nil)
	must(t, err)
	_, err = export.Format{Redactor: redactor}.Folder(dir, logs)
	must(t, err)

	got := map[string]string{}
	entries, err := os.ReadDir(dir)
	must(t, err)
	for _, entry := range entries {
		got[entry.Name()] = ""
		if h := export.Header(events.ReadPath(filepath.Join(dir, entry.Name()))); h != nil {
			got[entry.Name()] = h.Labels["customer"]
		}
	}
	want := map[string]string{"notes.jsonl": "", "s.jsonl": "bob", "s.1.jsonl": "x", "session.jsonl": "x", "redacted-1.jsonl": "x"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
