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

// Host says who runs the server on a data directory.
type Host struct {
	URL       string `json:"url"`
	Namespace string `json:"namespace"`
	PID       int    `json:"pid"`
	// A temporary host is a command other than serve. Token is its own random one, never a user's.
	Temporary bool   `json:"temporary,omitempty"`
	Token     string `json:"token,omitempty"`
}

// Dir is a private data directory. Two servers on one store would each lose the
// other's writes, so one process at a time owns it. Arriving and leaving happen
// behind a second lock, the door, so that nobody joins a server that is not up.
type Dir struct {
	Path        string
	door, owner *flock.Flock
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

// Enter opens the door of a data directory. If host is nil, this process now
// owns the directory; otherwise that host does. Either way, call Entered next.
func Enter(ctx context.Context, path string) (d *Dir, host *Host, err error) {
	if err := prepare(path); err != nil {
		return nil, nil, err
	}
	d = &Dir{path, flock.New(filepath.Join(path, "door.lock")), flock.New(filepath.Join(path, "owner.lock"))}
	if _, err := d.door.TryLockContext(ctx, lockPoll); err != nil {
		return nil, nil, fmt.Errorf("lock the data directory: %w", err)
	}
	owned, err := d.owner.TryLock()
	if err == nil && !owned {
		var text []byte
		if text, err = os.ReadFile(d.hostFile()); err == nil {
			err = json.Unmarshal(text, &host)
		}
	}
	if err != nil {
		d.Release()
		return nil, nil, fmt.Errorf("data directory %s is in use, or cannot be locked: %w", path, err)
	}
	return d, host, nil
}

// Announce tells later arrivals where the owner's server is.
func (d *Dir) Announce(host Host) error {
	host.PID = os.Getpid()
	text, _ := json.Marshal(host) // strings and numbers only
	return os.WriteFile(d.hostFile(), text, 0o600)
}

// Entered lets the next process in.
func (d *Dir) Entered() { _ = d.door.Unlock() }

// AwaitGuests returns, with the door shut, once the server has no clients but the owner's own.
func (d *Dir) AwaitGuests(s *Server, own int) {
	for d.door.Lock() == nil && s.nats.Load().NumClients() > own {
		d.Entered()
		time.Sleep(5 * lockPoll)
	}
}

// Release gives the directory up. The system drops the locks of a process that dies.
func (d *Dir) Release() {
	if d.owner.Locked() {
		_ = os.Remove(d.hostFile()) // the next owner overwrites it
	}
	_ = d.owner.Unlock()
	_ = d.door.Unlock()
}

// hostFile has a name that no file of the user's would, since it is overwritten and removed.
func (d *Dir) hostFile() string { return filepath.Join(d.Path, "llmbus-host.json") }
