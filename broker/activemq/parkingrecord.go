package activemq

import (
	"fmt"

	"github.com/Azure/go-amqp"
)

// The application properties of a parking log's messages. docs/reference/formats.md describes them. Their names
// have no dash, since selectors use them.
const (
	formatField   = "weirParked"
	positionField = "weirPosition"
	numberField   = "weirNumber"
	probeField    = "weirProbe"

	parkedFormat = int64(1)

	// anyProbe is a selector for the probes, with which an owner finds the end of a log.
	anyProbe = probeField + " IS NOT NULL"
)

const (
	// recordOverhead is about what a message takes of the broker's memory, beyond its body.
	recordOverhead = 1 << 10

	// ownerGap is what a new owner adds to the position of its first record. A record of the last owner that
	// arrives late then has a lower one, so readers either find it in its place or pass it over.
	ownerGap = 1
)

// A place says where a record is in its log. A position rises by the size of each record, so two positions give
// the bytes between them. A number rises by one, so two numbers can be compared with the broker's count.
type place struct{ position, number, size int64 }

func (p place) end() int64 { return p.position + p.size }

func sizeOf(data []byte) int64 { return int64(len(data)) + recordOverhead }

// A storedRecord is a record that has been read from the queue.
type storedRecord struct {
	place
	data []byte
}

// message returns the message that stores a record at this place.
func (p place) message(data []byte) *amqp.Message {
	return &amqp.Message{
		Header:                &amqp.MessageHeader{Durable: true, Priority: defaultPriority},
		ApplicationProperties: map[string]any{formatField: parkedFormat, positionField: p.position, numberField: p.number},
		Data:                  [][]byte{data},
	}
}

// probeMessage returns a probe. It is durable, since Classic keeps other messages in an order of their own.
func probeMessage(id string) *amqp.Message {
	return &amqp.Message{
		Header:                &amqp.MessageHeader{Durable: true, Priority: defaultPriority},
		ApplicationProperties: map[string]any{probeField: id},
		Data:                  [][]byte{nil},
	}
}

func probeOf(m *amqp.Message) string {
	id, _ := m.ApplicationProperties[probeField].(string)
	return id
}

// placeOf returns the place of a record, or false for a probe.
func placeOf(m *amqp.Message) (p place, isRecord bool) {
	data, _ := bodyOf(m)
	p.size = sizeOf(data)
	p.number, _ = m.ApplicationProperties[numberField].(int64)
	p.position, isRecord = m.ApplicationProperties[positionField].(int64)
	return p, isRecord
}

// checkFormat fails for a record that a later release has numbered in another way.
func checkFormat(m *amqp.Message) error {
	if format, _ := m.ApplicationProperties[formatField].(int64); format > parkedFormat {
		return fmt.Errorf("it has a record of format %d, which needs a newer weir", format)
	}
	return nil
}
