package main

import (
	"testing"
	"time"
)

const day = 24 * time.Hour

func TestParseWhen(t *testing.T) {
	zone := time.FixedZone("east", 2*3600)
	now := time.Date(2026, 3, 10, 12, 0, 0, 0, zone)
	for text, want := range map[string]time.Time{
		"2026-03-01T09:30:00Z":      time.Date(2026, 3, 1, 9, 30, 0, 0, time.UTC),
		"2026-03-01t09:30:00.5z":    time.Date(2026, 3, 1, 9, 30, 0, 5e8, time.UTC),
		"2026-03-01 09:30:00-05:00": time.Date(2026, 3, 1, 14, 30, 0, 0, time.UTC),
		"2026-03-01 09:30":          time.Date(2026, 3, 1, 9, 30, 0, 0, zone),
		" 2h ":                      now.Add(-2 * time.Hour),
		"7d":                        now.Add(-7 * day),
		"1.5d":                      now.Add(-36 * time.Hour),
		"1w1d12h":                   now.Add(-8*day - 12*time.Hour),
		"0":                         now,
	} {
		if first, last, err := parseWhen(text, now); err != nil || !first.Equal(want) || !last.Equal(want) {
			t.Errorf("parseWhen(%q) = %v, %v, %v; want %v", text, first, last, err, want)
		}
	}
	first, last, err := parseWhen("2026-03-01", now)
	if err != nil || !first.Equal(time.Date(2026, 3, 1, 0, 0, 0, 0, zone)) || last.Sub(first) != day-1 {
		t.Errorf("a date = %v to %v, %v; want that whole day", first, last, err)
	}
	for _, text := range []string{"", "7", "-2h", "yesterday", "2026-13-01", "1.2.3d", "99999999999d"} {
		if _, _, err := parseWhen(text, now); err == nil {
			t.Errorf("parseWhen(%q) gave no error", text)
		}
	}
}
