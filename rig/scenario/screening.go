package scenario

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

// Screening takes a topic through an outage of its registry, a restart in that, and a run of undecodable messages that
// is longer than the first prefetch. A filter drops one key. The key is a field of the body, so it is unknown until decoded.
func (g Target) Screening(t *testing.T) {
	t.Parallel()
	// The budget for dead letters takes ten good messages for each bad one, and a round has three.
	const undecodable, rounds = 150, 500
	topic, b := g.Create(t), g.Open(t)
	bad := broker.Message{Key: []byte("any"), Value: testkit.Encoded(testkit.UnknownSchema, "{}")}
	msgs := slices.Repeat([]broker.Message{bad}, undecodable)
	for seq := range rounds {
		for _, key := range []string{"a", "b", "dropped"} {
			schema := byte(1 + 2*seq/rounds)
			msgs = append(msgs, broker.Message{Key: bad.Key, Value: testkit.EncodedEvent(schema, key, seq).Value})
		}
	}
	testkit.Must(t, b.Publish(t.Context(), topic, msgs))

	recorder, decoder := history.NewRecorder(), new(testkit.Decoder)
	decoder.Set(testkit.RegistryDown)
	cfg := weir.Config{
		Broker: b, Topics: []string{topic}, Group: topic, Key: testkit.EventKey, Concurrency: 4,
		Decoder: decoder, Handler: testkit.Record(recorder, testkit.Succeed),
		Filter: func(m *weir.Message) (bool, error) { return string(m.Key) != "dropped", nil },
	}
	member := testkit.Start(t, cfg)
	testkit.Wait(t, "the report of the registry", func() bool {
		return slices.ContainsFunc(member.Stats().Claims, func(c weir.ClaimStats) bool { return errors.Is(c.DecodeError, weir.ErrDecoderUnavailable) })
	})
	member.Stop()
	testkit.Equal(t, "attempts and dead letters with no registry", len(recorder.Attempts())+member.DeadLetters(), 0)

	member = testkit.Start(t, cfg)
	testkit.Wait(t, "messages that wait", func() bool { return member.Sum().Buffered > 0 })
	decoder.Set(testkit.RegistryUp)
	testkit.Wait(t, "all messages", func() bool {
		return recorder.Done() == 2*rounds && member.DeadLetters() == undecodable && member.Stats().Topics[0].Filtered == rounds
	})
	member.Stop()

	// All messages are on one partition, so the next member reads any that is unfinished before this one.
	last := broker.Message{Key: bad.Key, Value: testkit.EncodedEvent(1, "a", rounds).Value}
	testkit.Must(t, b.Publish(t.Context(), topic, []broker.Message{last}))
	member = testkit.Start(t, cfg)
	testkit.Wait(t, "the last message", func() bool { return recorder.Done() > 2*rounds })
	member.Stop()
	testkit.Equal(t, "filtered again", member.Stats().Topics[0].Filtered, 0)
	h := history.History{Published: map[string]int{"a": rounds + 1, "b": rounds}, Attempts: recorder.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())

	var inbox testkit.Inbox
	reader := testkit.Start(t, weir.Config{
		Broker: b, Topics: []string{b.Traits().DeadLetterName(topic, topic)}, Group: topic + "-letters",
		Order: weir.OrderPartition, DeadLetter: b.Traits().Join(topic, "unused"), Handler: inbox.Handle,
	})
	defer reader.Stop()
	letters := inbox.Await(t, undecodable)
	got := fmt.Sprintf("%q %s", letters[0].Value, testkit.Header(letters[0], "weir-error"))
	testkit.Equal(t, "a dead letter", got, fmt.Sprintf("%q cannot be decoded: the registry has no schema 99", bad.Value))
}
