package timeline

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/llmbus/llmbus/internal/keyvalue"
	"github.com/llmbus/llmbus/pkg/events"
)

var errBadQuery = errors.New("bad query")

// query reads a request's parameters, and keeps what is wrong with them in err.
type query struct {
	url.Values
	err error
}

func queryOf(r *http.Request) *query { return &query{Values: r.URL.Query()} }

func (q *query) refuse(err error) {
	if q.err == nil {
		q.err = fmt.Errorf("%w: %w", errBadQuery, err)
	}
}

func (q *query) text(name string) string { return strings.TrimSpace(q.Get(name)) }

// numbers reads each use of a parameter as a whole number from 0.
func (q *query) numbers(name string) (all []int64) {
	for _, text := range q.Values[name] {
		if text == "" {
			continue
		}
		n, err := strconv.ParseUint(text, 10, 43) // enough for a time in milliseconds, which still fits a Duration
		if err != nil {
			q.refuse(fmt.Errorf("%s is %.40q: want a whole number", name, text))
		}
		all = append(all, int64(n))
	}
	return all
}

func (q *query) number(name string, absent int64) int64 { return append(q.numbers(name), absent)[0] }

// nextLabel finds a comma that begins another label. Any other is part of a value.
var nextLabel = regexp.MustCompile(`,([^,=]+=)`)

// labels reads every "label", each of which may list several.
func (q *query) labels() events.Labels {
	var pairs []string
	for _, list := range q.Values["label"] {
		if list = strings.Trim(list, ", "); list != "" {
			pairs = append(pairs, strings.Split(nextLabel.ReplaceAllString(list, "\x00$1"), "\x00")...)
		}
	}
	labels, err := keyvalue.ParseLabels(pairs)
	if err != nil {
		q.refuse(err)
	}
	return labels
}
