package wire

import "testing"

func TestStrayLinesAreTheSameAtAnySplit(t *testing.T) {
	const body = "data: {}\n\nerror: {\"code\":500}\n: comment\nevent: x\ndata: [DONE]\n\n"
	for cut := range len(body) {
		var s stray
		for _, part := range []string{body[:cut], body[cut:]} {
			for rest := []byte(part); len(rest) > 0; {
				rest = rest[s.watch(rest):]
			}
		}
		if got := string(s.text); got != "error: {\"code\":500}\n" {
			t.Errorf("cut at %d: the stray lines are %q", cut, got)
		}
	}
}
