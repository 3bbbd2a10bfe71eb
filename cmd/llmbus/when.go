package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/config"
)

// periodFlags returns --since and --until. what names the things that they pick.
func periodFlags(what string) []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "since", Usage: "only " + what + " from `TIME` on: RFC 3339, a date, or an age such as 2h or 7d"},
		&cli.StringFlag{Name: "until", Usage: "only " + what + " up to `TIME`; a date includes that day"},
	}
}

// age reads a flag that holds a length of time. One that is not given is 0.
func age(c *cli.Context, flag string) (time.Duration, error) {
	length, err := config.ParseDuration(c.String(flag))
	if err != nil && c.IsSet(flag) {
		return 0, usagef("--%s: %w", flag, err)
	}
	return length, nil
}

// period reads periodFlags, as times in a zone unless they name one. A flag that is not given is the zero time.
func period(c *cli.Context, zone *time.Location) (since, until time.Time, err error) {
	now := time.Now().In(zone)
	if c.IsSet("since") {
		if since, _, err = parseWhen(c.String("since"), now); err != nil {
			return since, until, usagef("--since: %w", err)
		}
	}
	if c.IsSet("until") {
		if _, until, err = parseWhen(c.String("until"), now); err != nil {
			return since, until, usagef("--until: %w", err)
		}
		if until.Before(since) {
			return since, until, usagef("--until %s comes before --since %s", until.Format(time.RFC3339), since.Format(time.RFC3339))
		}
	}
	return since, until, nil
}

// parseWhen returns the first and last moment that text names. They differ for a date. Without a zone, it is now's.
func parseWhen(text string, now time.Time) (first, last time.Time, err error) {
	text = strings.TrimSpace(text)
	if date, err := time.ParseInLocation(time.DateOnly, text, now.Location()); err == nil {
		return date, date.AddDate(0, 0, 1).Add(-time.Nanosecond), nil
	}
	stamp := strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04"} {
		if at, err := time.ParseInLocation(layout, stamp, now.Location()); err == nil {
			return at, at, nil
		}
	}
	age, err := config.ParseDuration(text)
	if err != nil {
		return first, last, fmt.Errorf("%.40q is not a time: give one such as 2026-03-01T09:30:00Z, a date such as 2026-03-01, or an age such as 2h or 7d", text)
	}
	return now.Add(-age), now.Add(-age), nil
}
