package events

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/cloudevents/sdk-go/v2/types"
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
	sealed.Raw, err = encodeData(e.Data)
	return sealed, err
}

// Open decodes the data. A DataRef must have been fetched into Raw.
func (v Envelope) Open() (Event, error) {
	decode := DecodeData
	if v.Original != nil {
		decode = decodeHarness
	}
	data, err := decode(v.Type, v.Raw)
	v.Data = data
	if v.Original != nil {
		v.Original = v.Original.fromBus(data, v.Raw)
	}
	return v.Event, err
}

// Marshal returns the CloudEvent. Its id follows from the event, so it is the same in every replay.
func (v Envelope) Marshal(namespace Namespace) ([]byte, error) {
	if v.Seq > math.MaxInt32 {
		return nil, fmt.Errorf("seq %d is more than a CloudEvents integer holds", v.Seq)
	}
	w := envelopeWriters.Get().(*envelopeWriter)
	defer envelopeWriters.Put(w)
	ce := w.describe(&v, namespace)
	// A run's attributes differ from its attempt's only in numbers, and checking them would cost more than its chunk.
	var invalid error
	if v.Type != TypeChunk {
		invalid = ce.Validate()
	}
	w.text.Reset()
	err := errors.Join(invalid, event.WriteJson(&ce, &w.text))
	if v.DataRef != "" || v.Raw == nil {
		return bytes.Clone(w.text.Bytes()), err
	}
	// The SDK would copy the data twice more.
	return slices.Concat(bytes.TrimSuffix(w.text.Bytes(), []byte("}")), []byte(`,"data":`), v.Raw, []byte("}")), err
}

// envelopeWriter keeps what the SDK needs for an event, so that the next costs little garbage.
type envelopeWriter struct {
	attributes event.EventContextV1
	subject    string
	time       types.Timestamp
	text       bytes.Buffer
}

var envelopeWriters = sync.Pool{New: func() any {
	w := new(envelopeWriter)
	w.attributes = event.EventContextV1{
		Subject: &w.subject, DataContentType: event.StringOfApplicationJSON(), Extensions: map[string]any{},
	}
	return w
}}

// describe returns the event without its data.
func (w *envelopeWriter) describe(v *Envelope, namespace Namespace) event.Event {
	a := &w.attributes
	if strings.TrimPrefix(a.Source.Path, "/") != string(namespace) {
		a.Source.Path = "/" + string(namespace)
	}
	a.Type, w.subject, w.time.Time, a.Time = string(v.Type), v.Session, v.Time, &w.time
	if v.Time.IsZero() {
		a.Time = nil
	}
	clear(a.Extensions)
	if v.Seq == NoSeq {
		a.ID = v.Session + ":" + string(v.Type)
	} else {
		a.ID, a.Extensions[extSeq] = v.Session+":"+strconv.FormatInt(v.Seq, 10), int32(v.Seq)
	}
	if !v.Time.IsZero() {
		a.ID += ":" + strconv.FormatInt(v.Time.UnixMilli(), 10) // a deleted session's id and seqs can come again
	}
	if v.Trace != "" {
		a.Extensions[extTrace] = v.Trace
	}
	if v.Original != nil {
		a.Extensions[extHarness] = string(v.Original.Beside)
	}
	if v.DataRef != "" {
		a.Extensions[extDataRef] = v.DataRef
	}
	return event.Event{Context: a}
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
