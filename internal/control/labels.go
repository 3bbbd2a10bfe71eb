package control

// The labels of a rerun's sessions.
const (
	// RerunLabel has the rerun's name.
	RerunLabel = "rerun"
	// RerunOfLabel has the id of the session whose text it copies. Deleting that with its forks reaches the copy.
	RerunOfLabel = "rerun-of"
)
