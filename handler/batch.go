package handler

import (
	"bytes"
	"context"
	"encoding/json"
	"mime"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/weir/weir"
)

const (
	specVersion = "1.0"
	eventType   = "weir.message"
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

	Topic      string `json:"weirtopic"`
	Partition  int32  `json:"weirpartition"`
	Offset     string `json:"weiroffset"`
	Key        string `json:"weirkey"`
	Attempt    int    `json:"weirattempt"`
	Tombstone  bool   `json:"weirtombstone,omitempty"`
	Headers    string `json:"weirheaders,omitempty"`
	Properties string `json:"weirproperties,omitempty"`

	Data       json.RawMessage `json:"data,omitempty"`
	DataBase64 []byte          `json:"data_base64,omitempty"`
}

// HandleBatch is a weir.BatchHandler that posts a CloudEvents JSON batch. The
// reply's one status holds for the whole batch.
func (h *HTTP) HandleBatch(ctx context.Context, batch []*weir.Message) error {
	events := make([]event, len(batch))
	for i, m := range batch {
		events[i] = h.eventOf(m)
	}
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(events); err != nil {
		return err
	}
	header := http.Header{"Content-Type": {"application/cloudevents-batch+json"}}
	if deadline, ok := ctx.Deadline(); ok {
		header.Set("Weir-Deadline", timeText(deadline))
	}
	if token := tokenOf(ctx); token != "" {
		header.Set("Weir-Token", token)
	}
	return h.post(ctx, header, body.Bytes())
}

func (h *HTTP) eventOf(m *weir.Message) event {
	trace, _ := m.Header("traceparent")
	e := event{
		SpecVersion: specVersion, Type: eventType, Source: sourceOf(m), ID: escapeValue(eventID(m)), Time: stampOf(m),
		ContentType: escapeValue(contentTypeOf(m, h.contentType)), TraceParent: escapeValue(string(trace)),
		Topic: m.Topic, Partition: m.Partition, Offset: strconv.FormatInt(m.Offset, 10),
		Key: escapeValue(string(m.Key)), Attempt: m.Attempt, Tombstone: isTombstone(m),
		Headers: asQuery(m.Headers), Properties: asQuery(m.Properties),
	}
	if isJSON(e.ContentType) && utf8.Valid(m.Value) && json.Valid(m.Value) {
		e.Data = m.Value
	} else {
		e.DataBase64 = m.Value
	}
	return e
}

func isJSON(contentType string) bool {
	media, _, _ := mime.ParseMediaType(contentType)
	return strings.HasSuffix(media, "/json") || strings.HasSuffix(media, "+json")
}

// asQuery keeps every byte, and repeated names, in a form that each language
// can already read.
func asQuery(headers []weir.Header) string {
	values := url.Values{}
	for _, h := range headers {
		values.Add(h.Name, string(h.Value))
	}
	return values.Encode()
}
