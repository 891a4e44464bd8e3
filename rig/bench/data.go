package main

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/drivers"
)

const (
	valueSize  = 256
	keys       = 10_000
	partitions = 3

	// Kafka's own limit on a batch is about 1 MB.
	largeBatch = 16 << 20
)

// data is what is on a topic. Zero is the constant above.
type data struct {
	Messages, Keys, Partitions, Size, HeaderCount int

	Zipf   bool // with the exponent 1.1
	Packed bool // in compressed batches that open to largeBatch
	JSON   bool // each value is an order in JSON, which the handler decodes

	HotKey    bool // one key has most of the messages
	KeyInBody bool // each value is an order in JSON whose last field is "key", and the handler reads only its stamp
	Tiny      bool // each value is 10 bytes of JSON with only that field, so the stamp is the record's key

	Format format // with JSON: each order is published in this format, and the handler reads only its stamp
}

func (d data) keys() int { return cmp.Or(d.Keys, keys) }

// keyOf gives the key of each message in turn.
func (d data) keyOf() func(i int) int {
	if d.HotKey {
		return func(i int) int {
			if i%coldShare != coldShare-1 {
				return 0
			}
			return 1 + i%(d.keys()-1)
		}
	}
	if !d.Zipf {
		return func(i int) int { return i % d.keys() }
	}
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.1, 1, uint64(d.keys()-1))
	return func(int) int { return int(zipf.Uint64()) }
}

// A stamp begins each value: its key's number, its place among that key's, and its place among all.
type stamp struct{ key, seq, index uint32 }

func stampOf(value []byte) stamp {
	return stamp{binary.BigEndian.Uint32(value), binary.BigEndian.Uint32(value[4:]), binary.BigEndian.Uint32(value[8:])}
}

// put writes the stamp at the start of value.
func (s stamp) put(value []byte) {
	binary.BigEndian.PutUint32(value, s.key)
	binary.BigEndian.PutUint32(value[4:], s.seq)
	binary.BigEndian.PutUint32(value[8:], s.index)
}

// An order is the value of a message whose data is JSON. Its first three fields are its stamp.
type order struct {
	Customer uint32      `json:"customer"`
	Seq      uint32      `json:"seq"`
	ID       uint32      `json:"id"`
	Status   string      `json:"status"`
	Currency string      `json:"currency"`
	Total    float64     `json:"total"`
	Items    []orderItem `json:"items"`
	Note     string      `json:"note"`
}

type orderItem struct {
	SKU      string  `json:"sku"`
	Quantity int     `json:"quantity"`
	Price    float64 `json:"price"`
}

// encodeOrder returns the JSON of an order, whose note fills it up to size bytes.
func encodeOrder(s stamp, size int) []byte {
	o := order{
		Customer: s.key, Seq: s.seq, ID: s.index, Status: "paid", Currency: "EUR", Total: 54.48,
		Items: []orderItem{{"A-1001", 2, 19.99}, {"B-2002", 1, 14.5}},
	}
	short, _ := json.Marshal(o) // an order has nothing that JSON cannot hold
	o.Note = strings.Repeat("x", size-len(short))
	value, _ := json.Marshal(o)
	return value
}

// decodeOrder decodes the whole order, and returns its stamp.
func decodeOrder(value []byte) (stamp, error) {
	var o order
	err := json.Unmarshal(value, &o)
	return stamp{o.Customer, o.Seq, o.ID}, err
}

// value returns the value of one message. Unless it is JSON or Packed, it does not compress.
func (d data) value(s stamp, size int, noise *rand.ChaCha8) []byte {
	if d.JSON {
		return encodeOrder(s, size)
	}
	if d.KeyInBody {
		whole := encodeOrder(s, size)
		return fmt.Appendf(whole[:len(whole)-1], `,"key":"customer-%d"}`, s.key)
	}
	value := make([]byte, size)
	if !d.Packed {
		_, _ = noise.Read(value)
	}
	s.put(value)
	return value
}

// traceHeader is the first of a message's headers, if it has any.
const traceHeader = "traceparent"

func (d data) message(s stamp, size int, noise *rand.ChaCha8) broker.Message {
	if d.Tiny {
		m := broker.Message{Key: make([]byte, stampSize), Value: fmt.Appendf(nil, `{"key":%2d}`, s.key%100)}
		s.put(m.Key)
		return m
	}
	m := broker.Message{Key: fmt.Appendf(nil, "key-%d", s.key), Value: d.value(s, size, noise)}
	for i := range d.HeaderCount {
		h := broker.Header{Name: fmt.Sprint("x-shop-field-", i), Value: fmt.Appendf(nil, "%016x", noise.Uint64())}
		if i == 0 {
			h = broker.Header{Name: traceHeader, Value: fmt.Appendf(nil, "00-%s%[1]s-%[1]s-01", h.Value)}
		}
		m.Headers = append(m.Headers, h)
	}
	return m
}

// generate makes the messages, and publishes them in chunks.
func (d data) generate(publish func([]broker.Message) error) error {
	publish = d.Format.serializing(publish)
	noise := rand.NewChaCha8([32]byte{})
	keyOf := d.keyOf()
	next := make([]uint32, d.keys())
	size := cmp.Or(d.Size, valueSize)
	var msgs []broker.Message
	for i := range d.Messages {
		key := keyOf(i)
		msgs = append(msgs, d.message(stamp{uint32(key), next[key], uint32(i)}, size, noise))
		next[key]++
		if full := len(msgs)*size >= d.chunk(); full || i == d.Messages-1 {
			if err := publish(msgs); err != nil {
				return err
			}
			msgs = nil
		}
	}
	return nil
}

func (d data) chunk() int {
	if d.Packed {
		return partitions * largeBatch
	}
	return keys * valueSize
}

// fill creates a topic with the messages on it.
func (d data) fill(url, topic string) error {
	b, err := drivers.Open(url)
	if err != nil {
		return err
	}
	defer func() { _ = b.Close() }()
	ctx := context.Background()
	if err := b.Ensure(ctx, broker.Destination{Name: topic, Partitions: cmp.Or(d.Partitions, partitions)}); err != nil {
		return err
	}
	if b.Traits().Name != "kafka" {
		return d.generate(func(msgs []broker.Message) error { return b.Publish(ctx, topic, msgs) })
	}
	// Decompression would slow every contender alike, and so flatter weir.
	opts := []kgo.Opt{seeds(url), kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(1 << 20), kgo.ManualFlushing(), kgo.MaxBufferedRecords(1 << 20)}
	if d.Packed {
		opts = append(opts, kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.ProducerBatchMaxBytes(largeBatch+largeBatch/8))
	}
	client, err := kgo.NewClient(opts...)
	if err != nil {
		return err
	}
	defer client.Close()
	return d.generate(func(msgs []broker.Message) error {
		failure := kgo.AbortingFirstErrPromise(client)
		for _, m := range msgs {
			r := kgo.KeySliceRecord(m.Key, m.Value)
			for _, h := range m.Headers {
				r.Headers = append(r.Headers, kgo.RecordHeader{Key: h.Name, Value: h.Value})
			}
			client.Produce(ctx, r, failure.Promise())
		}
		return cmp.Or(client.Flush(ctx), failure.Err())
	})
}
