package peek

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestMergingKeepsEachPartitionsOrder(t *testing.T) {
	stamped := func(seconds ...int64) (msgs []broker.Message) {
		for _, s := range seconds {
			msgs = append(msgs, broker.Message{Time: time.Unix(s, 0)})
		}
		return msgs
	}
	var got []int64
	for _, m := range mergeLatest(stamped(1, 7, 5), stamped(2, 4, 6), 4) {
		got = append(got, m.Time.Unix())
	}
	testkit.Equal(t, "merged", fmt.Sprint(got), "[4 7 5 6]")
}

// prefixDecoder decodes a value that begins with "enc:" by cutting that off.
type prefixDecoder struct{ broker.Decoder }

func (prefixDecoder) Decode(_ context.Context, m *broker.Message) (key, value []byte, err error) {
	switch value, encoded := bytes.CutPrefix(m.Value, []byte("enc:")); {
	case string(value) == "away":
		return nil, nil, broker.ErrDecoderUnavailable
	case !encoded:
		return nil, nil, errors.New("unknown schema")
	default:
		return nil, value, nil
	}
}

func TestMessagesAreDecodedBeforeTheyAreJudged(t *testing.T) {
	b := memory.New("orders")
	publish := func(body string) {
		testkit.Must(t, b.Publish(t.Context(), "orders", []broker.Message{{Value: []byte(body)}}))
	}
	for _, body := range []string{`enc:{"id":7}`, `enc:{"test":1}`, `enc:{}`, `other`} {
		publish(body)
	}
	target := Target{Config: &weir.Config{
		Broker: b, Topics: []string{"orders"}, Decoder: prefixDecoder{}, Key: weir.JSONField("id"),
		Filter: func(m *weir.Message) (bool, error) { return !bytes.HasPrefix(m.Value, []byte(`{"test"`)), nil },
	}}
	shown, err := target.Read(t.Context(), 10)
	testkit.Must(t, err)
	var lines []string
	for _, m := range shown {
		lines = append(lines, fmt.Sprint(*m.Body, " ", m.Verdict, " ", m.Error))
	}
	testkit.Equal(t, "key", *shown[0].Key, "7")
	testkit.Contains(t, strings.Join(lines, "\n"), `{"id":7} handled`, `{"test":1} filtered`, `{} failed no key`, `other failed cannot be decoded: unknown schema`)

	publish("enc:away")
	_, err = target.Read(t.Context(), 10)
	testkit.Equal(t, "a registry that is away is no verdict", errors.Is(err, broker.ErrDecoderUnavailable), true)
}
