package events

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/goccy/go-json"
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
		sealed.Raw = e.Original.onBus(e.Data)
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
		decode = decodeHarness
	}
	data, err := decode(v.Type, v.Raw)
	if v.Data = data; v.Original != nil {
		v.Original = v.Original.fromBus(data, v.Raw)
	}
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

// ParseEnvelope reads and checks a CloudEvent. The SDK's own reader would spend
// longer stepping over the data than decoding it takes, so it only checks the attributes.
func ParseEnvelope(body []byte) (Envelope, error) {
	var wire struct {
		SpecVersion string          `json:"specversion"`
		ID          string          `json:"id"`
		Source      string          `json:"source"`
		Type        Type            `json:"type"`
		Subject     string          `json:"subject"`
		Time        time.Time       `json:"time"`
		Data        json.RawMessage `json:"data"`
		Seq         json.Number     `json:"seq"` // an SDK may write an extension as a string
		DataRef     string          `json:"dataref"`
		Trace       string          `json:"traceparent"`
		Harness     *string         `json:"harness"`
	}
	err := json.UnmarshalOf(body, &wire)
	if err == nil && wire.SpecVersion != event.CloudEventsVersionV1 {
		err = fmt.Errorf("specversion is %.20q", wire.SpecVersion)
	}
	if err == nil {
		ce := event.New()
		ce.SetID(wire.ID)
		ce.SetSource(wire.Source)
		ce.SetType(string(wire.Type))
		err = ce.Validate()
	}
	if err != nil {
		return Envelope{}, fmt.Errorf("not a CloudEvent: %w", err)
	}
	v := Envelope{Event: Event{Session: wire.Subject, Seq: NoSeq, Time: wire.Time, Trace: wire.Trace}, Type: wire.Type, Raw: wire.Data, DataRef: wire.DataRef}
	if wire.Harness != nil {
		v.Original = &Original{Beside: []byte(*wire.Harness)}
	}
	if v.Type != TypeHeader && v.Type != TypePruned {
		if v.Seq, err = strconv.ParseInt(string(wire.Seq), 10, 32); err != nil || v.Seq < 0 {
			return Envelope{}, fmt.Errorf("event %.140q has no valid seq", wire.ID)
		}
	}
	return v, ValidateID("session", v.Session)
}
