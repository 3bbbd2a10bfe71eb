package main

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
)

// smallDisk is a workspace whose data directory is on a file system of its own.
type smallDisk struct {
	workspace
	other string // a folder of some other program
}

func newSmallDisk(t *testing.T, options string, script ...mock.Step) smallDisk {
	t.Helper()
	root := t.TempDir()
	if err := syscall.Mount("tmpfs", root, "tmpfs", 0, options); err != nil {
		t.Skipf("cannot mount a file system: %v", err)
	}
	t.Cleanup(func() { must(t, syscall.Unmount(root, syscall.MNT_DETACH)) })
	d := smallDisk{newWorkspace(t, append(script, slices.Repeat([]mock.Step{mock.Success}, 200)...)...), filepath.Join(root, "other")}
	d.data = filepath.Join(root, "data")
	must(t, os.Mkdir(d.other, 0o700))
	return d
}

// fill writes files of a size until the disk takes no more.
func (d smallDisk) fill(size int) {
	d.t.Helper()
	for {
		file, err := os.CreateTemp(d.other, "")
		if err == nil {
			_, err = file.Write(make([]byte, size))
			file.Close()
		}
		if errors.Is(err, syscall.ENOSPC) {
			return
		}
		must(d.t, err)
	}
}

func (d smallDisk) makeRoom() {
	must(d.t, errors.Join(os.RemoveAll(d.other), os.Mkdir(d.other, 0o700)))
}

// serveWithHealth returns a function that waits until both of serve's /healthz give a status.
func (d smallDisk) serveWithHealth() (server *process, awaitHealth func(status int)) {
	server, _ = d.serve("--health", "127.0.0.1:0")
	urls := []string{server.await(&server.stderr, `ready.* http=(\S+)`)[1], "http://" + server.await(&server.stderr, `health check.* address=(\S+)`)[1]}
	client, ctx := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}, rig.Context(d.t)
	return server, func(status int) {
		d.t.Helper()
		for left := urls; len(left) > 0; {
			request, _ := http.NewRequestWithContext(ctx, http.MethodGet, left[0]+"/healthz", nil)
			response, err := client.Do(request)
			if err != nil {
				d.t.Fatalf("/healthz never gave %d: %v\n%s", status, err, &server.stderr)
			}
			response.Body.Close()
			if response.StatusCode == status {
				left = left[1:]
			} else {
				time.Sleep(20 * time.Millisecond)
			}
		}
	}
}

func (d smallDisk) wantRefused() {
	d.t.Helper()
	if p := d.spawn("call", "hi").exits(1); !strings.Contains(p.stderr.String(), "STORAGE_FULL") {
		d.t.Errorf("a call on a full disk: %s", &p.stderr)
	}
}

func TestServeStartsOnAFullDiskAndGoesOnOnceThereIsRoom(t *testing.T) {
	t.Parallel()
	d := newSmallDisk(t, "size=48m")
	server, _ := d.serve()
	server.stop()
	d.fill(1 << 20)
	server, awaitHealth := d.serveWithHealth()
	awaitHealth(http.StatusServiceUnavailable)
	d.wantRefused()
	d.makeRoom()
	awaitHealth(http.StatusOK)
	d.pipe(strings.Repeat("x", 5<<20), "call", "-").exits(0) // more than was free at the start
	server.stop()
}

func TestAnotherProgramFillsTheDisk(t *testing.T) {
	t.Parallel()
	d := newSmallDisk(t, "size=48m", mock.SlowSuccess.WithText(strings.Repeat("word ", 20_000)))
	server, awaitHealth := d.serveWithHealth()
	awaitHealth(http.StatusOK)
	running := d.spawn("call", "--session", "s", "hi")
	_, err := d.provider.WaitArrived(rig.Context(t), 1)
	must(t, err)
	d.fill(1 << 20)
	if !strings.Contains(running.exits(1).stderr.String(), "STORAGE_FULL") {
		t.Errorf("the running call: %s", &running.stderr)
	}
	awaitHealth(http.StatusServiceUnavailable)
	d.wantRefused()

	d.fill(1 << 20) // and now the reserve is gone too
	awaitHealth(http.StatusServiceUnavailable)
	d.makeRoom()
	awaitHealth(http.StatusOK)
	d.spawn("call", "--session", "s", "again").exits(0)
	server.stop()
	for path, text := range d.files("s") {
		if d.spawn("verify", path).exits(0); !strings.Contains(string(text), "again") {
			t.Errorf("%s lacks the last call", path)
		}
	}
}

func TestTheDiskRunsOutOfInodes(t *testing.T) {
	t.Parallel()
	d := newSmallDisk(t, "size=256m,nr_inodes=240")
	server, awaitHealth := d.serveWithHealth()
	accepted := 0
	for ; ; accepted++ {
		call := d.spawn("call", "--session", fmt.Sprint("s", accepted), "hi")
		if <-call.done; call.code != 0 {
			break
		}
		d.spawn("sessions", "-n", "1").exits(0) // waits for the recorder
		if len(d.files(fmt.Sprint("s", accepted))) != 1 {
			t.Fatalf("call %d was accepted, and has no file", accepted)
		}
	}
	d.wantRefused()
	awaitHealth(http.StatusServiceUnavailable)
	server.stop()

	d.fill(0)
	server, awaitHealth = d.serveWithHealth()
	if got, want := d.spawn("prune", "--older-than", "0s").exits(0).stdout.String(), fmt.Sprintf("pruned %d sessions", accepted); !strings.Contains(got, want) {
		t.Errorf("prune said %q, want %q", got, want)
	}
	for i := range 15 {
		d.spawn("delete", fmt.Sprint("s", i)).exits(0)
	}
	d.makeRoom()
	awaitHealth(http.StatusOK)
	d.spawn("call", "hi").exits(0)
	server.stop()
}
