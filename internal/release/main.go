// Command release builds llmbus's archives and their checksums. Run it from the project's root:
//
//	go run ./internal/release [-version v1.2.3] [-out dist] [linux/amd64 ...]
package main

import (
	"cmp"
	"crypto/sha256"
	"debug/buildinfo"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing/fstest"
	"time"
)

var (
	allTargets = []string{"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64", "windows/amd64", "windows/arm64"}
	// A version goes into file names and a linker flag.
	validVersion = regexp.MustCompile(`^v\d+\.\d+\.\d+[0-9A-Za-z.+-]*$`)
)

type release struct {
	version, out string
	program      string // the package to build
	targets      []string
}

func main() {
	r := release{program: "./cmd/llmbus"}
	flag.StringVar(&r.version, "version", "", "what --version prints (default: the commit's tag, or Go's pseudo-version of it)")
	flag.StringVar(&r.out, "out", "dist", "the folder to write to")
	flag.Parse()
	r.targets = flag.Args()
	if err := r.build(os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func (r release) build(progress io.Writer) error {
	if r.version != "" && !validVersion.MatchString(r.version) {
		return fmt.Errorf("bad version %q: want one such as v1.2.3", r.version)
	}
	for _, target := range r.targets {
		if !slices.Contains(allTargets, target) {
			return fmt.Errorf("unknown target %q: want flags first, then any of %s", target, strings.Join(allTargets, " "))
		}
	}
	if len(r.targets) == 0 {
		r.targets = allTargets
	}
	// Nothing is written until all is built: a new file in the checkout would mark the later builds as dirty.
	files, sums := map[string][]byte{}, ""
	for _, target := range r.targets {
		name, archive, err := r.archive(target)
		if err != nil {
			return fmt.Errorf("%s: %w", target, err)
		}
		files[name] = archive
		sums += fmt.Sprintf("%x  %s\n", sha256.Sum256(archive), name)
		fmt.Fprintln(progress, filepath.Join(r.out, name))
	}
	files["SHA256SUMS"] = []byte(sums)
	errs := []error{os.MkdirAll(r.out, 0o755)}
	for name, content := range files {
		errs = append(errs, os.WriteFile(filepath.Join(r.out, name), content, 0o644))
	}
	return errors.Join(errs...)
}

func (r release) archive(target string) (name string, archive []byte, err error) {
	goos, goarch, _ := strings.Cut(target, "/")
	program, format, pack := "llmbus", ".tar.gz", packTarGzip
	if goos == "windows" {
		program, format, pack = "llmbus.exe", ".zip", packZip
	}
	dir, err := os.MkdirTemp("", "llmbus-release")
	if err != nil {
		return "", nil, err
	}
	defer os.RemoveAll(dir)
	binary := filepath.Join(dir, program)
	build := exec.Command("go", "build", "-trimpath", "-buildvcs=auto", "-ldflags", "-s -w -X main.version="+r.version, "-o", binary, r.program)
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+goos, "GOARCH="+goarch)
	if output, err := build.CombinedOutput(); err != nil {
		return "", nil, fmt.Errorf("%w\n%s", err, output)
	}
	info, err := buildinfo.ReadFile(binary)
	if err != nil {
		return "", nil, err
	}
	version := cmp.Or(r.version, info.Main.Version)
	if !validVersion.MatchString(version) {
		return "", nil, errors.New("the Go toolchain found no commit to take a version from: give -version")
	}
	files := fstest.MapFS{}
	for _, path := range []string{binary, "LICENSE", "README.md"} {
		file := &fstest.MapFile{Mode: 0o644, ModTime: commitTime(info)}
		if file.Data, err = os.ReadFile(path); err != nil {
			return "", nil, err
		}
		files[filepath.Base(path)] = file
	}
	files[program].Mode = 0o755
	archive, err = pack(files)
	return fmt.Sprintf("llmbus_%s_%s_%s%s", version, goos, goarch, format), archive, err
}

// commitTime dates the files, so that one commit and toolchain always give the same archive.
func commitTime(info *buildinfo.BuildInfo) time.Time {
	for _, setting := range info.Settings {
		if at, err := time.Parse(time.RFC3339, setting.Value); err == nil && setting.Key == "vcs.time" {
			return at
		}
	}
	return time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)
}
