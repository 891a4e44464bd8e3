package rocketmq

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/flat"
)

// RocketMQ's own fields.
const (
	idField      = "UNIQ_KEY"
	tagsField    = "TAGS"
	keysField    = "KEYS"
	javaKeyField = "__SHARDINGKEY"
	goKeyField   = "SHARDING_KEY"
)

// Names of properties.
const (
	tagsProperty      = "tags"
	keysProperty      = "keys"
	flagProperty      = "flag"
	queueProperty     = "queue" // BROKER/ID
	idProperty        = "unique-key"
	undecodedProperty = "undecoded"
)

var properties = []string{tagsProperty, keysProperty, flagProperty, queueProperty, idProperty, undecodedProperty}

// bookkeeping is what clients and brokers add to every message.
var bookkeeping = []string{idField, tagsField, keysField, "WAIT", "CLUSTER", "MSG_REGION", "TRACE_ON", "__CRC32#", "__BORNHOST"}

// reserved are the fields that the broker acts on. With one of them a copy would be delayed, or held as half of a transaction.
var reserved = regexp.MustCompile(`^(TIMER_|INNER_|POP_CK|__LITE_|__RMQ|_SYS_|TRAN_|__STARTDELIVERTIME)|^(DELAY|WAIT|UNIQ_KEY|CLUSTER|REAL_TOPIC|REAL_QID|DUP_INFO)$`)

// fits reports whether a header can be one of a message's fields as it is.
func fits(h broker.Header) bool {
	plain := func(text string) bool {
		return text != "" && utf8.ValidString(text) && !strings.ContainsAny(text, endOfName+endOfValue)
	}
	return plain(h.Name) && plain(string(h.Value)) && !reserved.MatchString(h.Name)
}

// messageOf returns a record of a queue as a message.
func messageOf(q queue, partition int32, r *record) broker.Message {
	fields := decodeFields(r.fields)
	m := broker.Message{Topic: q.topic, Partition: partition, Offset: r.offset, Time: r.born, Receipt: r.offset}
	// The producer's own id is no use: it stays the same when a Java program sends a Message again with another body.
	m.ID = q.name + ":" + text(r.physical) + "@" + text(r.stored.UnixMilli())
	add := func(name, value string) {
		if value != "" {
			m.Properties = append(m.Properties, broker.Header{Name: name, Value: []byte(value)})
		}
	}
	add(queueProperty, q.String())
	add(idProperty, fields[idField])
	add(tagsProperty, fields[tagsField])
	add(keysProperty, fields[keysField])
	if r.flag != 0 {
		add(flagProperty, strconv.Itoa(int(int32(r.flag))))
	}
	var err error
	if m.Value, err = r.value(); err != nil { // the handler fails it, and the dead letter keeps the bytes
		m.Value = r.body
		add(undecodedProperty, err.Error())
	}
	for _, name := range bookkeeping {
		delete(fields, name)
	}
	flat.Unpack(&m, fields, properties)
	broker.TakeEventID(&m)
	for _, name := range []string{goKeyField, javaKeyField} {
		if i := slices.IndexFunc(m.Headers, func(h broker.Header) bool { return h.Name == name }); i >= 0 {
			m.Key = m.Headers[i].Value
			m.Headers = slices.Delete(m.Headers, i, i+1)
		}
	}
	return m
}

// recordOf returns the record that stores a message, with this key and timestamp, and more headers.
func recordOf(m *broker.Message, key []byte, stamp time.Time, more ...broker.Header) (record, error) {
	fields := map[string]string{idField: rand.Text()}
	for field, name := range map[string]string{tagsField: tagsProperty, keysField: keysProperty} {
		if value, _ := m.Property(name); fits(broker.Header{Name: field, Value: value}) {
			fields[field] = string(value)
		}
	}
	if len(key) > 0 {
		more = append(more, broker.Header{Name: javaKeyField, Value: key})
	}
	flat.Pack(fields, slices.Concat(m.Headers, more), m.Properties, fits)

	flag, _ := m.Property(flagProperty)
	number, _ := strconv.ParseInt(string(flag), 10, 32) // zero if it has none
	r := record{flag: uint32(number), born: stamp, body: m.Value, fields: encodeFields(fields)}
	limit := math.MaxInt16
	if _, isLetter := m.Header(broker.HeaderReason); isLetter {
		limit -= copyFieldRoom
	}
	if len(r.fields) > limit {
		return r, fmt.Errorf("%w: its key and headers take %d bytes, and RocketMQ allows %d", broker.ErrRejected, len(r.fields), limit)
	}
	return r, nil
}

// javaHash is Java's String.hashCode, by which the broker indexes a tag and SelectMessageQueueByHash picks a key's queue.
func javaHash(text string) (hash int32) {
	for _, unit := range utf16.Encode([]rune(text)) {
		hash = 31*hash + int32(unit)
	}
	return hash
}

// queueOf returns the queue for a key, as Java's SelectMessageQueueByHash picks it.
func queueOf(key []byte, queues []queue) queue {
	i := int(javaHash(string(key))) % len(queues)
	return queues[max(i, -i)]
}

// bornAt returns a record's timestamp for a request, or the present time if it has none.
func bornAt(r *record) string { return text(cmp.Or(r.born, time.Now()).UnixMilli()) }
