package openairesponses

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/llmbus/llmbus/internal/rawjson"
)

// ID names a response by its place in the log, so that any gateway finds it with no index. Call has no underscore.
type ID struct{ Session, Call string }

// String returns the id that clients see.
func (id ID) String() string { return "resp_" + id.Call + "_" + id.Session }

// ParseID reports whether a text has the form of a response's id.
func ParseID(text string) (ID, bool) {
	rest, prefixed := strings.CutPrefix(text, "resp_")
	call, session, _ := strings.Cut(rest, "_")
	return ID{session, call}, prefixed && call != "" && session != ""
}

var itemPrefixes = map[string]string{messageItem: "msg", reasoningItem: "rs", functionCall: "fc", customCall: "ctc"}

// item returns the id of an item that has none from its provider. place tells it from the response's other items.
func (id ID) item(itemType, place string) string {
	return cmp.Or(itemPrefixes[itemType], "item") + "_lb" + place + "_" + id.Call + "_" + id.Session
}

var ownItemID = regexp.MustCompile(`^[a-z]+_lbi?\d+_([^_]+)_(.+)$`)

// ResponseOf returns the response that has an item, if the item's id is one that llmbus made.
func ResponseOf(itemID string) (ID, bool) {
	match := ownItemID.FindStringSubmatch(itemID)
	if match == nil {
		return ID{}, false
	}
	return ID{Session: match[2], Call: match[1]}, true
}

// dropOwnID removes the id and status that llmbus gave an item, which no provider knows, and reports whether it had them.
func dropOwnID(item *rawjson.Object) bool {
	_, ours := ResponseOf(rawjson.String(item.Get("id")))
	if ours {
		item.Take("id")
		item.Take("status")
	}
	return ours
}
