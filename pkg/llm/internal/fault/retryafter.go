package fault

import (
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// longestDelay keeps an absurd figure from overflowing into a short or negative one.
const longestDelay = 365 * 24 * time.Hour

// retryAfter returns, in milliseconds, the first stated delay that is valid and positive.
func retryAfter(header http.Header, inBody time.Duration, message string, now time.Time) int64 {
	var untilDate time.Duration
	if date, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		untilDate = date.Sub(now)
	}
	for _, delay := range []time.Duration{
		count(header.Get("Retry-After-Ms"), time.Millisecond),
		count(header.Get("Retry-After"), time.Second),
		untilDate,
		inBody,
		spokenDelay(message),
	} {
		if delay > 0 {
			return (min(delay, longestDelay) + time.Millisecond - 1).Milliseconds()
		}
	}
	return 0
}

var (
	decimal     = regexp.MustCompile(`^\d+(\.\d+)?$`)
	delayPhrase = regexp.MustCompile(`(?i)(?:try again|retry) (?:in|after) ((?:[\d.]+ ?(?:milliseconds?|seconds?|minutes?|hours?|ms|s|m|h))+)\b`)
	unitWords   = regexp.MustCompile(` |illi|econds?|inutes?|ours?`)
)

func count(text string, unit time.Duration) time.Duration {
	if !decimal.MatchString(text) {
		return 0
	}
	number, _ := strconv.ParseFloat(text, 64)
	return scale(number, unit)
}

func scale(number float64, unit time.Duration) time.Duration {
	return time.Duration(min(max(number, 0)*float64(unit), float64(longestDelay)))
}

// spokenDelay reads "try again in 1m2.5s" and "retry after 6 seconds".
func spokenDelay(message string) time.Duration {
	phrase := delayPhrase.FindStringSubmatch(message[:min(len(message), wordingBytes)])
	if phrase == nil {
		return 0
	}
	delay, _ := time.ParseDuration(unitWords.ReplaceAllString(strings.ToLower(phrase[1]), ""))
	return delay
}
