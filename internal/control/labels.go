package control

import (
	"crypto/sha256"
	"fmt"
	"strings"
)

// The labels of a rerun's sessions.
const (
	// RerunLabel has the rerun's name.
	RerunLabel = "rerun"
	// RerunOfLabel has the id of the session whose text it copies.
	RerunOfLabel = "rerun-of"
)

// RerunPrefix begins the id of each session in which a rerun asks the calls of a source: a session's id, or a file's path.
func RerunPrefix(name, source string) string {
	return fmt.Sprintf("%s-%.8x-", name, sha256.Sum256([]byte(source)))
}

// rerunOf returns the session whose text s copies, if a rerun made s. Anybody can set or inherit a label, so the id must agree.
func rerunOf(s Summary) string {
	if source := s.Labels[RerunOfLabel]; source != "" && strings.HasPrefix(s.ID, RerunPrefix(s.Labels[RerunLabel], source)) {
		return source
	}
	return ""
}
