package dialect

import (
	"strings"
	"testing"
)

func TestOnlyItemsCountTowardsTheirLimit(t *testing.T) {
	const limit = maxItems
	for name, c := range map[string]struct {
		body    string
		refused bool
	}{
		"at the limit":    {`{"a":[` + strings.Repeat("0,", limit-2) + `0]}`, false},
		"one over":        {`{"a":[` + strings.Repeat("0,", limit-1) + `0]}`, true},
		"in inner lists":  {`{"a":[` + strings.Repeat("[0],", limit/2) + `0]}`, true},
		"outer fields":    {`{` + strings.Repeat(`"a":0,`, limit) + `"a":0}`, true},
		"commas in text":  {`{"a":"` + strings.Repeat("[],", limit) + `"}`, false},
		"after bad UTF-8": {"{\"a\":[\"\xff\\ud800\"" + strings.Repeat(",0", limit) + `]}`, true},
	} {
		if err := CheckItems([]byte(c.body)); (err != nil) != c.refused {
			t.Errorf("%s: %v", name, err)
		}
	}
}
