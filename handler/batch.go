package handler

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"net/http"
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

	Data       json.RawMessage `json:"data,omitempty"`
	DataBase64 []byte          `json:"data_base64,omitempty"`

	// extensions are the other attributes of a producer's own event.
	extensions map[string]string
}

// HandleBatch is a weir.BatchHandler that posts a CloudEvents JSON batch. A reply of 207 lists
// the messages that failed, and so does another 2xx with such a list. Any other status holds
// for the whole batch. It waits for a late reply as Handle does.
func (h *HTTP) HandleBatch(ctx context.Context, batch []*weir.Message) error {
	body, err := h.encodeBatch(ctx, batch)
	if err != nil {
		return err
	}
	header := http.Header{"Content-Type": {"application/cloudevents-batch+json"}}
	if deadline, ok := ctx.Deadline(); ok {
		header.Set("Weir-Deadline", timeText(deadline))
	}
	if token := tokenOf(ctx); token != "" {
		header.Set("Weir-Token", token)
	}

	waiting, stop := h.extend(ctx)
	defer stop()
	resp, err := h.post(waiting, header, body)
	switch {
	case err != nil:
		return h.withoutReply(waiting, err)
	case resp.StatusCode == http.StatusMultiStatus && !h.outcomes.names(http.StatusMultiStatus):
		return h.outcomesOf(resp, len(batch))
	default:
		return h.outcomeOf(ctx, resp, stop, len(batch))
	}
}

// encodeBatch returns the messages as a JSON array of CloudEvents.
func (h *HTTP) encodeBatch(ctx context.Context, batch []*weir.Message) ([]byte, error) {
	body := bytes.NewBufferString("[")
	encoder := json.NewEncoder(body)
	encoder.SetEscapeHTML(false)
	for i, m := range batch {
		if i > 0 {
			body.WriteByte(',')
		}
		e := h.eventOf(ctx, m)
		if err := encoder.Encode(&e); err != nil {
			return nil, err
		}
		if len(e.extensions) > 0 {
			// The extensions are members of the same object, so their braces are left out.
			members, err := json.Marshal(e.extensions)
			if err != nil {
				return nil, err
			}
			body.Truncate(body.Len() - len("}\n"))
			body.WriteByte(',')
			body.Write(members[len("{"):])
		} else {
			body.Truncate(body.Len() - len("\n"))
		}
	}
	body.WriteString("]\n")
	return body.Bytes(), nil
}

// eventOf returns m as a CloudEvent. A body that is JSON goes into it as it is, and any other in base64.
func (h *HTTP) eventOf(ctx context.Context, m *weir.Message) event {
	trace, _ := m.Header("traceparent")
	own := attributesOf(m)
	body := contentOf(m, own, h.contentType)
	e := event{
		SpecVersion: specVersion, Type: eventType, Source: sourceOf(m), ID: escapeValue(eventID(m)), Time: timeOf(m),
		ContentType: escapeValue(body.mediaType), Encoding: body.coding, TraceParent: escapeValue(string(trace)),
		Topic: m.Topic, Partition: m.Partition, Offset: strconv.FormatInt(m.Offset, 10),
		Key: escapeValue(string(m.Key)), Attempt: m.Attempt, Tombstone: isTombstone(m),
		Headers: asQuery(m.Headers), Properties: asQuery(m.Properties), Inbox: ids.InboxValues(ctx, m),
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
		case dataContentType:
		default:
			e.extensions[name] = value
		}
	}
}
