package dlq

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/csv"
	"fmt"
	"io"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/plain"
)

// A Whole is a dead letter with its message. Bytes that are not UTF-8 are in base64.
type Whole struct {
	Letter
	KeyBase64  []byte     `json:"key_base64,omitempty"`
	Time       *time.Time `json:"time"`
	Headers    []Field    `json:"headers"`
	Properties []Field    `json:"properties"`
	Body       *string    `json:"body"` // null for a tombstone too
	BodyBase64 []byte     `json:"body_base64,omitempty"`
}

// A Field is a header or a property.
type Field struct {
	Name        string  `json:"name"`
	Value       *string `json:"value"`
	ValueBase64 []byte  `json:"value_base64,omitempty"`
}

func spell(b []byte) (text *string, binary []byte) {
	if b == nil || !utf8.Valid(b) {
		return nil, bytes.Clone(b)
	}
	return new(string(b)), nil
}

func fieldsOf(headers []broker.Header) []Field {
	fields := make([]Field, len(headers))
	for i, h := range headers {
		fields[i].Name = h.Name
		fields[i].Value, fields[i].ValueBase64 = spell(h.Value)
	}
	return fields
}

func (l *Letter) whole() Whole {
	l.identify()
	m := l.original()
	w := Whole{Letter: *l, Headers: fieldsOf(m.Headers), Properties: fieldsOf(m.Properties)}
	w.Body, w.BodyBase64 = spell(m.Value)
	if _, w.KeyBase64 = spell(m.Key); !m.Time.IsZero() && m.Time.Year() <= 9999 {
		w.Time = &m.Time
	}
	w.stored = nil
	return w
}

// Show returns the letter whose id starts with id.
func (b *Box) Show(ctx context.Context, id string) (found Whole, err error) {
	_, err = b.read(ctx, Filter{IDs: []string{id}}, 0, func(l *Letter) error {
		if found.ID != "" && found.ID != l.ID {
			return fmt.Errorf("several dead letters have an id that starts with %q; give more of it", id)
		}
		if found = l.whole(); len(id) == idLength {
			return errEnough
		}
		return nil
	})
	if err == nil && found.ID == "" {
		err = fmt.Errorf("no dead letter has the id %q; it may have been replayed or purged", id)
	}
	return found, err
}

// ExportJSON writes each letter as a Whole on a line, and returns their number.
func (b *Box) ExportJSON(ctx context.Context, f Filter, out io.Writer) (n int64, err error) {
	_, err = b.read(ctx, f, 0, func(l *Letter) error {
		n++
		return plain.JSON(out, l.whole())
	})
	return n, err
}

// ExportCSV is for a spreadsheet, so it has no headers, and its text is made harmless.
func (b *Box) ExportCSV(ctx context.Context, f Filter, out io.Writer) (n int64, err error) {
	w := csv.NewWriter(out)
	if err := w.Write([]string{"id", "failed_at", "topic", "partition", "offset", "key", "reason", "attempts", "replays", "error", "body", "body_base64"}); err != nil {
		return 0, err
	}
	_, err = b.read(ctx, f, 0, func(l *Letter) error {
		n++
		text, binary := spell(l.stored.Value)
		if text == nil {
			text = new("")
		}
		place := []string{"", ""}
		if l.Offset >= 0 {
			place = []string{strconv.Itoa(int(l.Partition)), strconv.FormatInt(l.Offset, 10)}
		}
		row := []string{
			l.identify(), l.FailedAt.UTC().Format(time.RFC3339), l.Topic, place[0], place[1], l.Key, l.Reason,
			strconv.Itoa(l.Attempts), strconv.Itoa(l.Replays), l.Error, *text, base64.StdEncoding.EncodeToString(binary),
		}
		for i := range row {
			row[i] = plain.Field(row[i])
		}
		return w.Write(row)
	})
	if w.Flush(); err == nil {
		err = w.Error()
	}
	return n, err
}
