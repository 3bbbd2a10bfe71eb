package events

import "testing"

func TestIsToolKey(t *testing.T) {
	s := State{Header: &Header{ID: "s"}, Call: &Call{Request: &Request{}}}
	key := s.toolKey(1, 0)
	for text, want := range map[string]bool{key: true, key[:16]: false, "call_" + key[5:]: false, "": false} {
		if IsToolKey(text) != want {
			t.Errorf("IsToolKey(%q) = %v", text, !want)
		}
	}
}
