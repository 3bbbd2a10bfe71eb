// Package proptest runs gopter properties from a seed that reproduces a failure.
package proptest

import (
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/leanovate/gopter"
)

// seedVariable names the environment variable that fixes the seed.
const seedVariable = "LLMBUS_SEED"

// Seed returns the value of LLMBUS_SEED, or a fresh seed where it is unset.
// If the test fails, its log says how to repeat the run.
func Seed(t testing.TB) int64 {
	t.Helper()
	seed := time.Now().UnixNano()
	if text := os.Getenv(seedVariable); text != "" {
		var err error
		if seed, err = strconv.ParseInt(text, 10, 64); err != nil {
			t.Fatalf("%s=%q is not a whole number", seedVariable, text)
		}
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("repeat with %s=%d go test -run '^%s$'", seedVariable, seed, t.Name())
		}
	})
	return seed
}

// Check fails the test unless the property holds for that many generated cases.
// With -short, 30 are enough.
func Check(t testing.TB, cases int, property gopter.Prop) {
	t.Helper()
	if testing.Short() {
		cases = min(cases, 30)
	}
	parameters := gopter.DefaultTestParametersWithSeed(Seed(t))
	parameters.MinSuccessfulTests = cases
	if result := property.Check(parameters); !result.Passed() {
		var report strings.Builder
		gopter.NewFormatedReporter(true, 120, &report).ReportTestResult(t.Name(), result)
		t.Error(report.String())
	}
}
