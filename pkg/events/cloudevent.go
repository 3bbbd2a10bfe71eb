package events

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/cloudevents/sdk-go/v2/types"
)

// ContentType is the Content-Type header of every event on the bus.
const ContentType = event.ApplicationCloudEventsJSON

// CloudEvents extension attributes.
const (
	extSeq     = "seq"
	extDataRef = "dataref"
	extTrace   = "traceparent"
	// extHarness marks an event of DeepSeek Harness, and holds Original.Beside.
	extHarness = "harness"
)

// Envelope is an event as it travels: a structured-mode CloudEvent whose data is still JSON.
type Envelope struct {
	Event // without Data
	Type  Type
	// Either Raw holds the data, or DataRef says where it is.
	Raw     []byte
	DataRef string
}

// Seal encodes an event's data.
func Seal(e Event) (Envelope, error) {
	sealed := Envelope{Event: e, Type: e.Type()}
	sealed.Data = nil
	if e.Original != nil {
		sealed.Raw = e.Original.Data
		return sealed, nil
	}
	var err error
	sealed.Raw, err = EncodeData(e.Data)
	return sealed, err
}

// Open decodes the data. A DataRef must have been fetched into Raw.
func (v Envelope) Open() (Event, error) {
	decode := DecodeData
	if v.Original != nil {
		decode, v.Original = decodeHarness, &Original{Data: bytes.Clone(v.Raw), Beside: v.Original.Beside}
	}
	data, err := decode(v.Type, v.Raw)
	v.Data = data
	return v.Event, err
}

// Marshal returns the CloudEvent. Its id is stable, since it follows from the session and the seq.
func (v Envelope) Marshal(namespace Namespace) ([]byte, error) {
	ce := event.New()
	ce.SetSource("/" + string(namespace))
	ce.SetSubject(v.Session)
	ce.SetType(string(v.Type))
	ce.SetTime(v.Time)
	ce.SetDataContentType(event.ApplicationJSON)
	if v.Seq == NoSeq {
		ce.SetID(v.Session + ":" + string(v.Type))
	} else {
		ce.SetID(v.Session + ":" + strconv.FormatInt(v.Seq, 10))
		ce.SetExtension(extSeq, v.Seq)
	}
	if v.Trace != "" {
		ce.SetExtension(extTrace, v.Trace)
	}
	if v.Original != nil {
		ce.SetExtension(extHarness, string(v.Original.Beside))
	}
	if v.DataRef != "" {
		ce.SetExtension(extDataRef, v.DataRef)
	} else {
		ce.DataEncoded = v.Raw
	}
	out := bytes.NewBuffer(make([]byte, 0, len(ce.DataEncoded)+320))
	err := errors.Join(ce.Validate(), event.WriteJson(&ce, out))
	return out.Bytes(), err
}

// ParseEnvelope reads and checks a CloudEvent.
func ParseEnvelope(body []byte) (Envelope, error) {
	var ce event.Event
	err := ce.UnmarshalJSON(body)
	if err == nil {
		err = ce.Validate()
	}
	if err != nil {
		return Envelope{}, fmt.Errorf("not a CloudEvent: %w", err)
	}
	v := Envelope{Event: Event{Session: ce.Subject(), Seq: NoSeq, Time: ce.Time()}, Type: Type(ce.Type()), Raw: ce.DataEncoded}
	extensions := ce.Extensions()
	v.Trace, _ = extensions[extTrace].(string)
	v.DataRef, _ = extensions[extDataRef].(string)
	if beside, ok := extensions[extHarness].(string); ok {
		v.Original = &Original{Beside: []byte(beside)}
	}
	if v.Type != TypeHeader && v.Type != TypePruned {
		seq, err := types.ToInteger(extensions[extSeq])
		if err != nil || seq < 0 {
			return Envelope{}, fmt.Errorf("event %.140q has no valid seq", ce.ID())
		}
		v.Seq = int64(seq)
	}
	return v, ValidateID("session", v.Session)
}
