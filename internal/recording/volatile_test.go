package recording

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestTheSuggestedPatternsMakeLaterTextEqual(t *testing.T) {
	at := time.Date(2027, time.March, 5, 9, 7, 30, 123e6, time.UTC)
	later := at.AddDate(0, 7, 19).Add(6*time.Hour + 11*time.Minute + time.Second)
	texts := map[string]string{
		"0b0e7a1c-5933-4621-95b3-74733330d4f7":   "dd90f1e2-5933-4621-95b3-000000000000",
		filepath.Join(os.TempDir(), "a123", "f"): filepath.Join(os.TempDir(), "b9", "f"),
		strconv.FormatInt(at.UnixMilli(), 10):    strconv.FormatInt(later.UnixMilli(), 10),
	}
	for _, layout := range []string{
		time.DateOnly, time.DateTime, time.TimeOnly, time.RFC3339Nano, time.RFC1123, time.UnixDate, time.ANSIC, time.Kitchen,
		"Monday, January 2, 2006", "Mon Jan 02 2006 15:04:05", "1/2/2006, 3:04:05 PM", "2 January 2006", "02.01.2006",
	} {
		texts[at.Format(layout)] = later.Format(layout)
	}
	for first, second := range texts {
		v := newVolatileTexts(at)
		prose := strings.Repeat(" some words", 10)
		v.search("system", prose+" "+first+prose, false, at)
		a, b := first, second
		for _, found := range v.found {
			pattern := regexp.MustCompile(found.Pattern)
			a, b = pattern.ReplaceAllString(a, ""), pattern.ReplaceAllString(b, "")
		}
		if a != b {
			t.Errorf("%q and %q are left as %q and %q", first, second, a, b)
		}
	}
}

func TestConstantTextIsNotVolatile(t *testing.T) {
	at := time.Date(2027, time.March, 5, 9, 7, 30, 0, time.UTC)
	v := newVolatileTexts(at)
	v.search("reply", "Your id is 0b0e7a1c-5933-4621-95b3-74733330d4f7.", true, at)
	v.search("result", "0b0e7a1c-5933-4621-95b3-74733330d4f7 was born on 1990-03-05 at 13:41, has 1234567890 points and v1.2.3 in /var"+os.TempDir()+"/x", false, at)
	if len(v.found) > 0 {
		t.Errorf("found %v", v.found)
	}
}
