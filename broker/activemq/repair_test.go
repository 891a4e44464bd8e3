package activemq

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir/internal/verify/testkit"
)

func encoded(t *testing.T, m *amqp.Message) []byte {
	b, err := m.MarshalBinary()
	testkit.Must(t, err)
	return b
}

func TestWhatTheClientCannotDecodeIsKeptAsBytes(t *testing.T) {
	asUint := []byte{0x70, 0, 0, 1, 'x'}
	asChar := []byte{0x73, 0, 0, 1, 'x'}
	const marked = uint32(0x100 + 'x')
	sent := &amqp.Message{Properties: &amqp.MessageProperties{GroupID: new("a")}, ApplicationProperties: map[string]any{"c": marked}, Value: "body"}
	var got amqp.Message
	testkit.Must(t, got.UnmarshalBinary(repairMessage(bytes.ReplaceAll(encoded(t, sent), asUint, asChar))))
	m := messageOf("q", &got)
	testkit.Equal(t, "key and body", string(m.Key)+string(m.Value), "abody")
	testkit.Contains(t, testkit.Header(&m, undecodedKey), string(asChar))

	sent.ApplicationProperties = nil
	sent.Value = []any{marked}
	got = amqp.Message{}
	testkit.Must(t, got.UnmarshalBinary(repairMessage(bytes.ReplaceAll(encoded(t, sent), asUint, asChar))))
	testkit.Contains(t, string(messageOf("q", &got).Value), string(asChar))
}

func TestAMendedMessageDecodes(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	isSnapshot := encoded(t, &amqp.Message{Header: &amqp.MessageHeader{Durable: true}, Value: map[string]any{"a": []any{int64(1), "b"}}})
	for range 5000 {
		damaged := bytes.Clone(isSnapshot[:1+r.IntN(len(isSnapshot))])
		damaged[r.IntN(len(damaged))] = byte(r.Uint32())
		// A broker sends no message that it cannot parse itself, which the quick check relies on.
		if repaired := repairMessage(damaged); !isPlain(damaged) && !decodes(repaired) {
			t.Fatalf("%x became %x", damaged, repaired)
		}
	}
}
