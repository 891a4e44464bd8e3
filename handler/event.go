package handler

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"strconv"
	"unicode/utf8"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/stores/ids"
)

// An event is a CloudEvent in its JSON format. Extension attributes can only be
// flat, and their integers have 32 bits.
type event struct {
	SpecVersion string `json:"specversion"`
	Type        string `json:"type"`
	Source      string `json:"source"`
	ID          string `json:"id"`
	Time        string `json:"time,omitempty"`
	ContentType string `json:"datacontenttype"`
	TraceParent string `json:"traceparent,omitempty"`
	TraceState  string `json:"tracestate,omitempty"`

	MessageID  string `json:"weirid,omitempty"`
	Topic      string `json:"weirtopic"`
	Partition  int32  `json:"weirpartition"`
	Offset     string `json:"weiroffset"`
	Key        string `json:"weirkey"`
	Attempt    int    `json:"weirattempt"`
	Tombstone  bool   `json:"weirtombstone,omitempty"`
	Encoding   string `json:"weircontentencoding,omitempty"`
	Headers    string `json:"weirheaders,omitempty"`
	Properties string `json:"weirproperties,omitempty"`
	Inbox      string `json:"weirinbox,omitempty"`
	envelope

	Data       json.RawMessage `json:"data,omitempty"`
	DataBase64 []byte          `json:"data_base64,omitempty"`

	// extensions are the other attributes of a producer's own event.
	extensions map[string]string
}

// An envelope is the attributes that only a worker's events have. HTTP has the request and its header for these.
type envelope struct {
	Seq      int64  `json:"weirseq,omitempty"`
	Deadline string `json:"weirdeadline,omitempty"`
	Token    string `json:"weirtoken,omitempty"`
}

// An eventEncoder writes messages as CloudEvents in JSON, with no line break.
type eventEncoder struct {
	defaultType string // the content type of a message that names none
	envelope    envelope
}

// writeBatch writes the messages as an array.
func (enc eventEncoder) writeBatch(ctx context.Context, to *bytes.Buffer, batch []*weir.Message) error {
	to.WriteByte('[')
	for i, m := range batch {
		if i > 0 {
			to.WriteByte(',')
		}
		if err := enc.write(ctx, to, m); err != nil {
			return err
		}
	}
	to.WriteByte(']')
	return nil
}

// write writes one message as an object.
func (enc eventEncoder) write(ctx context.Context, to *bytes.Buffer, m *weir.Message) error {
	e := enc.eventOf(ctx, m)
	encoder := json.NewEncoder(to)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(&e); err != nil {
		return err
	}
	to.Truncate(to.Len() - len("\n"))
	if len(e.extensions) == 0 {
		return nil
	}
	// The extensions are members of the same object, so their braces are left out.
	members, err := json.Marshal(e.extensions)
	if err != nil {
		return err
	}
	to.Truncate(to.Len() - len("}"))
	to.WriteByte(',')
	to.Write(members[len("{"):])
	return nil
}

// eventOf returns m as a CloudEvent. A body that is JSON goes into it as it is, and any other in base64.
func (enc eventEncoder) eventOf(ctx context.Context, m *weir.Message) event {
	trace, _ := m.Header("traceparent")
	traceState, _ := m.Header("tracestate")
	own := attributesOf(m)
	body := contentOf(m, own, enc.defaultType)
	e := event{
		SpecVersion: specVersion, Type: eventType, Source: sourceOf(m), ID: escapeValue(eventID(m)), Time: timeOf(m),
		ContentType: escapeValue(body.mediaType), Encoding: body.coding,
		TraceParent: escapeValue(string(trace)), TraceState: escapeValue(string(traceState)),
		Topic: m.Topic, Partition: m.Partition, Offset: strconv.FormatInt(m.Offset, 10),
		Key: escapeValue(string(m.Key)), Attempt: m.Attempt, Tombstone: isTombstone(m),
		Headers: asQuery(m.Headers), Properties: asQuery(m.Properties), Inbox: ids.InboxValues(ctx, m),
		envelope: enc.envelope,
	}
	if own != nil {
		e.MessageID = escapeValue(m.ID)
		e.adopt(own)
	}
	if isJSON(e.ContentType) && utf8.Valid(m.Value) && json.Valid(m.Value) {
		e.Data = m.Value
	} else {
		e.DataBase64 = m.Value
	}
	return e
}

// adopt gives e the attributes of a producer's own event.
func (e *event) adopt(own attributes) {
	e.extensions = map[string]string{}
	for name, value := range own {
		if !utf8.ValidString(value) {
			value = escapeValue(value) // JSON would make different ids the same
		}
		switch name {
		case "id":
			e.ID = value
		case "type":
			e.Type = value
		case "source":
			e.Source = value
		case "time":
			e.Time = value
		case "traceparent":
			e.TraceParent = cmp.Or(e.TraceParent, value)
		case "tracestate":
			e.TraceState = cmp.Or(e.TraceState, value)
		case dataContentType:
		default:
			e.extensions[name] = value
		}
	}
}
