package secret_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/secret"
)

func write(t *testing.T, path, text string, age time.Duration) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Chtimes(path, time.Time{}, time.Now().Add(-age)); err != nil {
		t.Fatal(err)
	}
}

func TestAFileReadsAsPeopleSaveIt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	for text, want := range map[string]string{
		"k3y": "k3y", "\ufeffk3y\r\n": "k3y", "\n  k3y\t\n\n": "k3y", "\xff\xfek\x003\x00y\x00\r\x00\n\x00": "k3y",
		" \n": "is empty", "k3y\nk3y\n": "has 2 lines", "Bearer k3y": "has a space", `"k3y"`: "a quote", strings.Repeat("k3y", 1<<15): "too large",
	} {
		write(t, path, text, 0)
		file, err := secret.Open(path, 1)
		if err != nil {
			if said := strings.TrimPrefix(err.Error(), path); !strings.Contains(said, want) || strings.Contains(said, "k3y") {
				t.Errorf("%.20q: %v, want %q", text, err, want)
			}
		} else if got, _ := file.Current(); got[0] != want {
			t.Errorf("%.20q reads as %q, want %q", text, got, want)
		}
	}
	if _, err := secret.Open(filepath.Dir(path), 1); err == nil {
		t.Error("a folder was read")
	}
}

func TestOnlyAWholeFileReplacesTheSecret(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	write(t, path, "old", 0)
	file, err := secret.Open(path, 1)
	if err != nil {
		t.Fatal(err)
	}
	for i, step := range []struct {
		text      string
		age       time.Duration
		want      string
		complains bool
	}{
		{"", 0, "old", false}, {"ne", 0, "old", false}, {"", time.Hour, "old", true}, {"", time.Hour, "old", false},
		{"new\n", 0, "new", false}, {"newer", time.Hour, "newer", false},
	} {
		write(t, path, step.text, step.age)
		if got, err := file.Current(); got[0] != step.want || (err != nil) != step.complains {
			t.Errorf("step %d gives %q, %v", i, got, err)
		}
	}
	write(t, path, "newest", 0)
	if got, _ := file.Latest(); got[0] != "newest" {
		t.Errorf("the latest is %q", got)
	}
}
