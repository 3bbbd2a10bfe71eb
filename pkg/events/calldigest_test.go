package events

import "testing"

func TestArgumentsAreEqualByValue(t *testing.T) {
	for _, c := range []struct {
		a, b  string
		equal bool
	}{
		{``, `{}`, true},
		{`{"a":[500,"x"],"b":0.5}`, `{ "b": 5e-1, "a": [500.0, "\u0078"] }`, true},
		{`{"id":1234567890123456789}`, `{"id":1234567890123456790}`, false},
		{`[1e999]`, `[2e999]`, false},
		{`{"a":`, `{"b":`, false},
	} {
		if equal := callDigest("t", c.a) == callDigest("t", c.b); equal != c.equal {
			t.Errorf("%s and %s: equal is %t", c.a, c.b, equal)
		}
	}
}
