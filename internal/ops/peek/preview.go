package peek

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/decoding"
	"github.com/weir/weir/internal/base/field"
	"github.com/weir/weir/internal/base/spell"
	"github.com/weir/weir/internal/base/timestamp"
	"github.com/weir/weir/internal/ops/dlq"
)

// A Verdict is what a member would do with a message.
type Verdict string

// The verdicts.
const (
	Handled  Verdict = "handled"
	Filtered Verdict = "filtered"
	Failed   Verdict = "failed" // it gets no call, and becomes a dead letter or is held
)

// A Message is a message as a member would see it. It is the JSON of weir peek.
type Message struct {
	Topic     string     `json:"topic"`
	Partition int32      `json:"partition"`
	Offset    int64      `json:"offset"`
	Time      *time.Time `json:"time"`

	Key       *string `json:"key"`
	KeyBase64 []byte  `json:"key_base64,omitempty"`
	ShownKey  string  `json:"shown_key"` // as package spell writes it

	Verdict Verdict `json:"verdict"`
	Route   string  `json:"route,omitempty"`
	Error   string  `json:"error,omitempty"`
	Warning string  `json:"warning,omitempty"`

	Headers    []dlq.Field `json:"headers"`
	Properties []dlq.Field `json:"properties"`
	Body       *string     `json:"body"`
	BodyBase64 []byte      `json:"body_base64,omitempty"`
}

// preview takes m through the steps of a member, which change it. It fails only if the decoder is unavailable.
func (t *Target) preview(ctx context.Context, m *broker.Message) (Message, error) {
	shown := Message{Topic: m.Topic, Partition: m.Partition, Offset: m.Offset, Headers: dlq.FieldsOf(m.Headers), Properties: dlq.FieldsOf(m.Properties)}
	if timestamp.IsPlausible(m.Time) {
		shown.Time = &m.Time
	}
	err := t.decode(ctx, m)
	if decoding.IsUnavailable(err) {
		return shown, err
	}
	if t.Config.Decoder == nil && field.NeedsRegistry(m.Value) {
		shown.Warning = field.ErrNeedsRegistry.Error()
	}
	lacking := t.takeFields(m)
	if err == nil {
		shown.Verdict, shown.Route, err = t.judge(m, lacking)
	}
	if err != nil {
		shown.Verdict = Failed
		shown.Error = err.Error()
	}
	shown.Key, shown.KeyBase64 = dlq.TextOrBinary(m.Key)
	shown.ShownKey = spell.Bytes(string(m.Key))
	shown.Body, shown.BodyBase64 = dlq.TextOrBinary(m.Value)
	return shown, nil
}

// decode replaces the parts of m that are encoded. The key may be sound although the value is not.
func (t *Target) decode(ctx context.Context, m *broker.Message) error {
	if t.Config.Decoder == nil {
		return nil
	}
	key, value, err := decoding.Decode(ctx, t.Config.Decoder, m)
	if err != nil {
		err = fmt.Errorf("cannot be decoded: %w", err)
		key, _ = decoding.Key(ctx, t.Config.Decoder, m) // err says enough
	}
	if key != nil {
		m.Key = key
	}
	if value != nil {
		m.Value = value
	}
	return err
}

// judge returns the verdict on a decoded message, and its route. lacking is the error of takeFields.
func (t *Target) judge(m *broker.Message, lacking error) (verdict Verdict, route string, err error) {
	if t.Config.Filter != nil {
		keep, err := t.Config.Filter(m)
		if err != nil {
			return Failed, "", fmt.Errorf("the filter failed: %w", err)
		}
		if !keep {
			return Filtered, "", nil
		}
	}
	if lacking != nil || t.Route == nil {
		return Handled, "", lacking
	}
	route, err = t.Route(m)
	return Handled, route, err
}

// takeFields gives m the key that the user's field finds, and says if it lacks that or its id.
func (t *Target) takeFields(m *broker.Message) error {
	var noID, noKey error
	if t.Config.ID != nil {
		if _, err := t.Config.ID(m); err != nil {
			noID = fmt.Errorf("no id: %w", err)
		}
	}
	if t.Config.Key != nil {
		key, err := t.Config.Key(m)
		if err != nil {
			noKey = fmt.Errorf("no key: %w", err)
		}
		m.Key = key
	}
	return cmp.Or(noKey, noID)
}
