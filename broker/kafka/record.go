package kafka

import (
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/broker"
)

func messageOf(r *kgo.Record, id string) broker.Message {
	m := broker.Message{
		Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Receipt: r.Offset,
		ID: id, Key: r.Key, Value: r.Value,
	}
	if r.Timestamp.Unix() > 0 {
		m.Time = r.Timestamp
	}
	if len(r.Headers) > 0 {
		m.Headers = make([]broker.Header, len(r.Headers))
		for i, h := range r.Headers {
			m.Headers[i] = broker.Header{Name: h.Key, Value: h.Value}
		}
	}
	return m
}

func recordOf(topic string, m *broker.Message) *kgo.Record {
	r := &kgo.Record{Topic: topic, Key: m.Key, Value: m.Value, Timestamp: m.Time}
	for _, h := range m.Headers {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: h.Name, Value: h.Value})
	}
	return r
}

// An idWriter makes ids of the form TOPIC_ID:PARTITION:OFFSET:LEADER_EPOCH. An
// offset alone is used again when a topic is made anew, which changes its id,
// and when a log is truncated, which raises the epoch. The ids are cut from
// shared chunks, to save an allocation for each.
type idWriter struct{ chunk strings.Builder }

const idChunk = 4096

func (w *idWriter) next(prefix string, r *kgo.Record) string {
	var scratch [32]byte
	suffix := strconv.AppendInt(scratch[:0], r.Offset, 10)
	suffix = strconv.AppendInt(append(suffix, ':'), int64(r.LeaderEpoch), 10)
	if w.chunk.Cap()-w.chunk.Len() < len(prefix)+len(suffix) {
		w.chunk.Reset()
		w.chunk.Grow(idChunk)
	}
	start := w.chunk.Len()
	w.chunk.WriteString(prefix)
	w.chunk.Write(suffix)
	return w.chunk.String()[start:]
}
