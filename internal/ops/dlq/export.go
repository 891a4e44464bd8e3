package dlq

import (
	"bytes"
	"cmp"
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

// A Detail is a dead letter together with its message. Bytes that are not UTF-8 are in the fields named Base64.
type Detail struct {
	Letter
	KeyBase64  []byte     `json:"key_base64,omitempty"`
	Time       *time.Time `json:"time"`
	Headers    []Field    `json:"headers"`
	Properties []Field    `json:"properties"`
	Content

	// BrokerKeyBase64 is the key that the broker has, if that is not Key: one that is encoded, or that --key has replaced.
	BrokerKeyBase64 []byte `json:"broker_key_base64,omitempty"`

	message broker.Message // set by Show
}

// A Field is a header or a property.
type Field struct {
	Name        string  `json:"name"`
	Value       *string `json:"value"`
	ValueBase64 []byte  `json:"value_base64,omitempty"`
}

// TextOrBinary returns b as text if it is UTF-8, and otherwise a copy of its bytes. For nil it returns neither.
func TextOrBinary(b []byte) (text *string, binary []byte) {
	if b == nil || !utf8.Valid(b) {
		return nil, bytes.Clone(b)
	}
	return new(string(b)), nil
}

// FieldsOf returns headers or properties as JSON shows them.
func FieldsOf(headers []broker.Header) []Field {
	fields := make([]Field, len(headers))
	for i, h := range headers {
		fields[i].Name = h.Name
		fields[i].Value, fields[i].ValueBase64 = TextOrBinary(h.Value)
	}
	return fields
}

// detail copies the letter and its message, so that they can be kept after the scan.
func (c *Client) detail(ctx context.Context, l *Letter) Detail {
	l.ensureID()
	m := l.original()
	d := Detail{Letter: *l, Headers: FieldsOf(m.Headers), Properties: FieldsOf(m.Properties), Content: c.Content(ctx, &m)}
	d.stored = nil
	_, d.KeyBase64 = TextOrBinary([]byte(l.Key))
	if string(m.BrokerKey) != l.Key {
		d.BrokerKeyBase64 = bytes.Clone(m.BrokerKey)
	}
	if !m.Time.IsZero() && m.Time.Year() <= 9999 {
		d.Time = &m.Time
	}
	return d
}

// Show returns the letter whose id starts with id.
func (c *Client) Show(ctx context.Context, id string) (found Detail, err error) {
	_, err = c.browse(ctx, Filter{IDs: []string{id}}, 0, func(l *Letter) error {
		if found.ID != "" && found.ID != l.ID {
			return fmt.Errorf("several dead letters have an id that starts with %q; give more of it", id)
		}
		found = c.detail(ctx, l)
		found.message = new(l.original()).Clone()
		if len(id) == idLength {
			return errStopScan
		}
		return nil
	})
	if err == nil && found.ID == "" {
		err = fmt.Errorf("no dead letter has the id %q; it may have been replayed or purged", id)
	}
	return found, err
}

// ExportJSON writes each letter as a Detail on a line, and returns their number.
func (c *Client) ExportJSON(ctx context.Context, f Filter, out io.Writer) (n int64, err error) {
	_, err = c.browse(ctx, f, 0, func(l *Letter) error {
		n++
		return plain.JSON(out, c.detail(ctx, l))
	})
	return n, err
}

// ExportCSV writes a row for each letter, and returns their number. It is meant for a spreadsheet,
// so it leaves out the messages' headers, and escapes each cell that would be taken for a formula.
func (c *Client) ExportCSV(ctx context.Context, f Filter, out io.Writer) (n int64, err error) {
	w := csv.NewWriter(out)
	if err := w.Write([]string{"id", "failed_at", "topic", "partition", "offset", "key", "reason", "attempts", "replays", "error", "body", "body_base64"}); err != nil {
		return 0, err
	}
	_, err = c.browse(ctx, f, 0, func(l *Letter) error {
		n++
		content := c.Content(ctx, new(l.original()))
		text := cmp.Or(content.Body, new(""))
		var partition, offset string
		if l.Offset >= 0 {
			partition = strconv.Itoa(int(l.Partition))
			offset = strconv.FormatInt(l.Offset, 10)
		}
		row := []string{
			l.ensureID(), l.FailedAt.UTC().Format(time.RFC3339), l.Topic, partition, offset, l.Key, l.Reason,
			strconv.Itoa(l.Attempts), strconv.Itoa(l.Replays), l.Error, *text, base64.StdEncoding.EncodeToString(content.BodyBase64),
		}
		for i := range row {
			row[i] = plain.Field(row[i])
		}
		return w.Write(row)
	})
	w.Flush()
	if err == nil {
		err = w.Error()
	}
	return n, err
}
