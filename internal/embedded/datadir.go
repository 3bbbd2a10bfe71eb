package embedded

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

const lockPoll = 10 * time.Millisecond

// Owner describes the process that runs the server on a data directory.
type Owner struct {
	URL       string `json:"url"`
	Namespace string `json:"namespace"`
	PID       int    `json:"pid"`
	// A temporary owner is a command other than serve. Token is its own random one, never a user's.
	Temporary bool   `json:"temporary,omitempty"`
	Token     string `json:"token,omitempty"`
}

// Dir is a private data directory. Two servers on one store would each lose the
// other's writes, so only the holder of the owner lock runs one. A process holds the join
// lock while it starts, joins or stops the server, so that nobody joins one that is not up.
type Dir struct {
	Path        string
	join, owner *flock.Flock
}

// prepare creates a data directory, readable by this user alone.
func prepare(path string) error {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return fmt.Errorf("create the data directory: %w", err)
	}
	// A folder that holds other things keeps its mode: what llmbus puts there is private by itself.
	if entries, err := os.ReadDir(path); err == nil && len(entries) == 0 {
		_ = os.Chmod(path, 0o700) // a mounted volume may not be ours to change
	}
	return nil
}

// Lock takes a data directory's join lock, until AllowJoins. It returns the
// directory's owner, or nil if this process has become that.
func Lock(ctx context.Context, path string) (d *Dir, owner *Owner, err error) {
	if err := prepare(path); err != nil {
		return nil, nil, err
	}
	d = &Dir{path, flock.New(filepath.Join(path, "door.lock")), flock.New(filepath.Join(path, "owner.lock"))}
	if _, err := d.join.TryLockContext(ctx, lockPoll); err != nil {
		return nil, nil, fmt.Errorf("lock the data directory: %w", err)
	}
	owned, err := d.owner.TryLock()
	if err == nil && !owned {
		var text []byte
		if text, err = os.ReadFile(d.ownerFile()); err == nil {
			err = json.Unmarshal(text, &owner)
		}
	}
	if err != nil {
		d.Release()
		return nil, nil, fmt.Errorf("data directory %s is in use, or cannot be locked: %w", path, err)
	}
	return d, owner, nil
}

// Announce tells other processes where the owner's server is.
func (d *Dir) Announce(owner Owner) error {
	owner.PID = os.Getpid()
	text, _ := json.Marshal(owner) // strings and numbers only
	return os.WriteFile(d.ownerFile(), text, 0o600)
}

// AllowJoins releases the join lock.
func (d *Dir) AllowJoins() { _ = d.join.Unlock() }

// Release gives the directory up. The system drops the locks of a process that dies.
func (d *Dir) Release() {
	if d.owner.Locked() {
		_ = os.Remove(d.ownerFile()) // the next owner overwrites it
	}
	_ = d.owner.Unlock()
	_ = d.join.Unlock()
}

// ownerFile has a name that no file of the user's would, since it is overwritten and removed.
func (d *Dir) ownerFile() string { return filepath.Join(d.Path, "llmbus-host.json") }
