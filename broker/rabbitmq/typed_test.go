package rabbitmq

import (
	"math"
	"reflect"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

var everyType = []any{
	nil, true, int8(-1), uint8(255), int16(-2), uint16(65535), int32(-3), uint32(math.MaxUint32), int64(math.MinInt64), float32(1.5), math.Inf(1),
	amqp.Decimal{Scale: 2, Value: -314}, "\xff text", []byte{0, 1}, []byte{}, time.Unix(1700000000, 0), []any{}, amqp.Table{},
}

func TestTypedHeadersKeepTheirTypes(t *testing.T) {
	for _, value := range append([]any{everyType, amqp.Table{"": nil, "all": everyType}}, everyType...) {
		data, err := typedCodec{}.EncodeTyped(field{value})
		if err != nil {
			t.Fatal(err)
		}
		if got, err := (typedCodec{}).DecodeTyped(data); err != nil || !reflect.DeepEqual(got, field{value}) {
			t.Errorf("%#v became %#v: %v", value, got, err)
		}
		for n := range data {
			if got, err := (typedCodec{}).DecodeTyped(data[:n]); err == nil {
				t.Errorf("the first %d bytes of %#v pass for %#v", n, value, got)
			}
		}
	}
}

func TestTypedFormat(t *testing.T) {
	const stored = "\x01F\x00\x00\x00\x0f\x01aI\x00\x00\x00\x07\x01bS\x00\x00\x00\x01x"
	data, err := typedCodec{}.EncodeTyped(field{amqp.Table{"b": "x", "a": int32(7)}})
	if err != nil || string(data) != stored {
		t.Errorf("got %q: %v", data, err)
	}
	if _, err := (typedCodec{}).DecodeTyped([]byte("\x02V")); err == nil {
		t.Error("a newer format was read")
	}
}

func FuzzDecodeTyped(f *testing.F) {
	seed, _ := typedCodec{}.EncodeTyped(field{amqp.Table{"all": everyType}})
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		value, err := typedCodec{}.DecodeTyped(data)
		if err != nil {
			return
		}
		if _, err := (typedCodec{}).EncodeTyped(value); err != nil {
			t.Fatal(err)
		}
	})
}
