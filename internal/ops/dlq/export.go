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
	"strings"
	"time"
	"unicode/utf8"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/base/spell"
)

// A Detail is a dead letter together with its message. The fields named Base64 have the bytes where the text does not.
type Detail struct {
	Letter
	KeyBase64  []byte     `json:"key_base64,omitempty"`
	Time       *time.Time `json:"time"`
	Headers    []Field    `json:"headers"`
	Properties []Field    `json:"properties"`
	Content

	// BrokerKeyBase64 is the key that the broker has, if that is not Key: one that is encoded, or that --key has replaced.
	BrokerKeyBase64 []byte `json:"broker_key_base64,omitempty"`

	MessageIDBase64 []byte `json:"message_id_base64,omitempty"`

	message broker.Message // set by Show
}

// A Field is a header or a property.
type Field struct {
	Name        string  `json:"name"`
	Shown       string  `json:"shown"` // the value, for people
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
		fields[i].Shown = showValue(string(h.Value))
		fields[i].Value, fields[i].ValueBase64 = TextOrBinary(h.Value)
	}
	return fields
}

// showValue spells a header's value. Text of several lines, such as Spring's stack trace, is left readable, as a body is.
func showValue(value string) string {
	isProse := strings.Contains(strings.TrimSpace(value), "\n") && spell.IsText(strings.Join(strings.Fields(value), " "))
	if isProse {
		return value
	}
	return spell.Bytes(value)
}

// detail copies the letter and its message, so that they can be kept after the scan.
func (c *Client) detail(ctx context.Context, l *Letter) Detail {
	m := l.original()
	d := Detail{Letter: l.shown(), Headers: FieldsOf(m.Headers), Properties: FieldsOf(m.Properties), Content: c.Content(ctx, &m)}
	if d.Key != l.Key {
		d.KeyBase64 = []byte(l.Key)
	}
	if d.MessageID != l.MessageID {
		d.MessageIDBase64 = []byte(l.MessageID)
	}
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
	var seen messageSet
	_, err = c.browse(ctx, Filter{IDs: []string{id}}, 0, func(l *Letter) error {
		if isRepeat := seen.add(l); isRepeat {
			return nil
		}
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
	if err := w.Write([]string{"id", "failed_at", "topic", "partition", "offset", "key", "reason", "attempts", "replays", "error", "body", "body_base64", "app_version"}); err != nil {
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
			l.ensureID(), l.FailedAt.UTC().Format(time.RFC3339), l.Topic, partition, offset, spell.Field(l.Key), l.Reason,
			strconv.Itoa(l.Attempts), strconv.Itoa(l.Replays), l.Error, *text, base64.StdEncoding.EncodeToString(content.BodyBase64), l.Version,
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
