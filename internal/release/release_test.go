package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// project stands in for the checkout, with a program that is quick to build.
func project(t *testing.T) release {
	t.Chdir(t.TempDir())
	t.Setenv("GOFLAGS", "") // CI's would build the program for coverage
	if err := os.CopyFS(".", fstest.MapFS{
		"go.mod":    {Data: []byte("module example.com/tiny\ngo 1.26\n")},
		"main.go":   {Data: []byte("package main\nvar version string\nfunc main() { print(version) }\n")},
		"LICENSE":   {Data: []byte("licence")},
		"README.md": {Data: []byte("read me")},
	}); err != nil {
		t.Fatal(err)
	}
	return release{version: "v1.2.3", out: "dist", program: ".", targets: []string{runtime.GOOS + "/" + runtime.GOARCH}}
}

func TestArchiveHoldsAProgramThatKnowsItsVersion(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the archive for this system is a zip")
	}
	r := project(t)
	name := fmt.Sprintf("llmbus_v1.2.3_%s_%s.tar.gz", runtime.GOOS, runtime.GOARCH)
	var builds [2][]byte
	for i := range builds {
		if err := r.build(io.Discard); err != nil {
			t.Fatal(err)
		}
		builds[i] = must(os.ReadFile(filepath.Join("dist", name)))
	}
	if !bytes.Equal(builds[0], builds[1]) {
		t.Error("two builds of the same source differ")
	}
	if got, want := string(must(os.ReadFile("dist/SHA256SUMS"))), fmt.Sprintf("%x  %s\n", sha256.Sum256(builds[1]), name); got != want {
		t.Errorf("SHA256SUMS = %q, want %q", got, want)
	}
	dir, archive := t.TempDir(), tar.NewReader(must(gzip.NewReader(bytes.NewReader(builds[1]))))
	for header, err := archive.Next(); err == nil; header, err = archive.Next() {
		if err := os.WriteFile(filepath.Join(dir, header.Name), must(io.ReadAll(archive)), header.FileInfo().Mode()); err != nil {
			t.Fatal(err)
		}
	}
	if got := string(must(exec.Command(filepath.Join(dir, "llmbus")).CombinedOutput())); got != "v1.2.3" {
		t.Errorf("the program's version is %q", got)
	}
	if got := string(must(os.ReadFile(filepath.Join(dir, "LICENSE")))); got != "licence" {
		t.Errorf("LICENSE = %q", got)
	}
}

func TestZipHoldsItsFiles(t *testing.T) {
	archive := must(packZip(fstest.MapFS{"llmbus.exe": {Data: []byte("MZ")}}))
	if got := must(fs.ReadFile(must(zip.NewReader(bytes.NewReader(archive), int64(len(archive)))), "llmbus.exe")); string(got) != "MZ" {
		t.Errorf("llmbus.exe = %q", got)
	}
}

func TestMistakesAreNamedAndWriteNothing(t *testing.T) {
	for want, spoil := range map[string]func(*release){
		"bad version":    func(r *release) { r.version = "1.2 3" },
		"unknown target": func(r *release) { r.targets = append(r.targets, "linux") },
		"give -version":  func(r *release) { r.version = "" },
		"missing":        func(r *release) { r.program = "./missing" },
	} {
		r := project(t)
		spoil(&r)
		if err := r.build(io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error = %v, want %q", err, want)
		}
		if _, err := os.Stat("dist"); err == nil {
			t.Errorf("%s: dist was written", want)
		}
	}
}
