package events

// Mark is the member "llmbus":2 in the data of the event types that format 2 added. Format 1 let
// agents use those types for events of their own, which lack the mark and so stay a Custom,
// wherever they are read: in the stream, in a file, or in the seed of a later fork.
type Mark int

const markJSON = "2"

// MarshalJSON writes the mark, whatever the value.
func (Mark) MarshalJSON() ([]byte, error) { return []byte(markJSON), nil }

// UnmarshalJSON keeps nothing: DecodeData has looked for the mark already.
func (*Mark) UnmarshalJSON([]byte) error { return nil }

func hasMark(data []byte) bool { return string(membersOf(data)["llmbus"]) == markJSON }

// MayBeCustom reports whether an event of this type can be an agent's own.
func (t Type) MayBeCustom() bool {
	d, defined := definitions[t]
	return !defined || d.marked
}

// Kind returns the last token of the event's subject.
func (e Event) Kind() Kind {
	if _, custom := e.Data.(*Custom); custom {
		return KindInput
	}
	return e.Type().Kind()
}

// Kind is Event.Kind for an event that is not decoded. Raw must hold its data.
func (v Envelope) Kind() Kind {
	if definitions[v.Type].marked && !hasMark(v.Raw) {
		return KindInput
	}
	return v.Type.Kind()
}
