package rocketmq

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestAnyHeaderSurvivesTheBrokersFields(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	words := []string{"", "a", "DELAY", "TIMER_DELAY_MS", "weir-rest", "\x01", "b\x02", "\xff", "ü", "p.token=7"}
	for range 2000 {
		name := words[r.IntN(len(words))]
		value := words[r.IntN(len(words))]
		key := words[r.IntN(len(words))]
		sent := broker.Message{Headers: []broker.Header{{Name: name, Value: []byte(value)}, {Name: name, Value: []byte("second")}}}
		one, err := recordOf(&sent, []byte(key), time.Time{})
		testkit.Must(t, err)
		got := messageOf(queue{}, 0, &one)
		testkit.Equal(t, "key", string(got.Key), key)
		testkit.Equal(t, "headers", len(got.Headers), 2)
		if _, acts := decodeFields(one.fields)["DELAY"]; acts || string(got.Headers[0].Value) != value && string(got.Headers[1].Value) != value {
			t.Fatalf("%q: %q became %q", name, value, one.fields)
		}
	}
}

func TestAProducerCannotNameAProperty(t *testing.T) {
	m := messageOf(queue{}, 0, &record{fields: encodeFields(map[string]string{"weir-rest": "p.token=7&p.tags=paid"})})
	testkit.Equal(t, "properties", fmt.Sprintf("%s=%s %d", m.Properties[0].Name, m.Properties[0].Value, len(m.Properties)), "tags=paid 1")
}

func TestEachCompression(t *testing.T) {
	var framed bytes.Buffer
	w := lz4.NewWriter(&framed)
	_, err := w.Write([]byte("body"))
	testkit.Must(t, err, w.Close())
	for codec, body := range map[uint32][]byte{codecLZ4: framed.Bytes(), codecZstd: zstd.EncodeTo(nil, []byte("body")), 0: []byte("body")} {
		m := messageOf(queue{}, 0, &record{system: compressed | codec, body: body})
		_, undecoded := m.Property(undecodedProperty)
		testkit.Equal(t, "body, and whether it was damaged", fmt.Sprint(string(m.Value), undecoded), fmt.Sprint("body", codec == 0))
	}
}

func TestNoiseIsNoRecord(t *testing.T) {
	r := rand.NewChaCha8([32]byte{})
	for size := 1; size < 90; size++ {
		noise := make([]byte, size)
		_, _ = r.Read(noise)
		copy(noise, []byte{0, 0, 0, byte(size)})
		if _, err := decodeRecords(noise); err == nil {
			t.Fatalf("%x was read", noise)
		}
	}
}
