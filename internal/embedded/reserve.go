package embedded

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strconv"

	"github.com/llmbus/llmbus/internal/disk"
)

// A server needs free bytes and inodes to start, to end calls and even to purge. So a
// folder of filler files holds some back, and is removed when the disk has run out.

const (
	reserveFiles     = 32
	reserveFileBytes = 128 << 10
	// What a server needs to start and store its state.
	minFreeBytes  = 1 << 20
	minFreeInodes = 8
)

func hasRoom(storeDir string, bytes, inodes int64) bool {
	usage := disk.Measure(storeDir)
	return (usage.Bytes == 0 || usage.FreeBytes >= bytes) && (usage.Inodes == 0 || usage.FreeInodes >= inodes)
}

func reserveFile(storeDir string, n int) string {
	return filepath.Join(storeDir, "llmbus-reserve", strconv.Itoa(n))
}

// makeRoom gives up the reserve if the disk has run out, and reports whether a server has room.
func makeRoom(storeDir string) bool {
	if hasRoom(storeDir, minFreeBytes, minFreeInodes) {
		return true
	}
	_ = os.RemoveAll(filepath.Dir(reserveFile(storeDir, 0))) // if this fails, there is still no room
	return hasRoom(storeDir, minFreeBytes, minFreeInodes)
}

// fillReserve writes the reserve, if it is missing and the disk has ample room.
func fillReserve(storeDir string) error {
	last := reserveFile(storeDir, reserveFiles-1)
	if _, err := os.Stat(last); err == nil || !hasRoom(storeDir, 4*reserveFiles*reserveFileBytes, 4*reserveFiles) {
		return nil
	}
	err := os.MkdirAll(filepath.Dir(last), 0o700)
	filler := make([]byte, reserveFileBytes)
	for n := 0; n < reserveFiles && err == nil; n++ {
		rand.Read(filler) // so that no file system can compress or share it
		err = os.WriteFile(reserveFile(storeDir, n), filler, 0o600)
	}
	return err
}
