package kafka

import (
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/broker"
)

// messageOf returns a record as a message. The two share their bytes.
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
		broker.TakeEventID(&m)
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
type idWriter struct {
	chunk strings.Builder

	// The last id, and what it was made of.
	last      []byte
	offsetEnd int
	prefix    string
	offset    int64
	epoch     int32
}

const idChunk = 4096

// next returns a record's id. prefix is TOPIC_ID:PARTITION: of its claim.
func (w *idWriter) next(prefix string, r *kgo.Record) string {
	// Nine times in ten, only the offset's last digit differs from the last id's.
	if r.Offset == w.offset+1 && r.Offset%10 != 0 && r.LeaderEpoch == w.epoch && prefix == w.prefix {
		w.last[w.offsetEnd-1]++
	} else {
		w.last = strconv.AppendInt(append(w.last[:0], prefix...), r.Offset, 10)
		w.offsetEnd = len(w.last)
		w.prefix = prefix
		w.epoch = r.LeaderEpoch
		w.last = strconv.AppendInt(append(w.last, ':'), int64(r.LeaderEpoch), 10)
	}
	w.offset = r.Offset

	if w.chunk.Cap()-w.chunk.Len() < len(w.last) {
		w.chunk.Reset()
		w.chunk.Grow(idChunk)
	}
	start := w.chunk.Len()
	w.chunk.Write(w.last)
	return w.chunk.String()[start:]
}
