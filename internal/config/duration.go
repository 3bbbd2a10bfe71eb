package config

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var longUnit = regexp.MustCompile(`[0-9.]+[dw]`)

// ParseDuration reads a Go duration that may also count days and weeks.
func ParseDuration(text string) (time.Duration, error) {
	inHours := longUnit.ReplaceAllStringFunc(strings.TrimSpace(text), func(part string) string {
		count, err := strconv.ParseFloat(part[:len(part)-1], 64)
		if err != nil || math.IsInf(count, 0) {
			return part
		}
		if strings.HasSuffix(part, "w") {
			count *= 7
		}
		return strconv.FormatFloat(count*24, 'f', -1, 64) + "h"
	})
	age, err := time.ParseDuration(inHours)
	if err != nil || age < 0 {
		return 0, fmt.Errorf("%.40q is not a length of time: give a number and its unit, such as 90s, 2h, 7d or 4w", text)
	}
	return age, nil
}
