package activemq

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"

	"github.com/Azure/go-amqp"
)

// The client closes the link at a message that it cannot decode, such as a JMS map with a char in it, and
// that message would block the queue for good. So a repairingConn reads each message first, and hands the client
// the sections that it cannot decode as plain bytes.
type repairingConn struct {
	net.Conn
	in      *bufio.Reader
	ready   []byte
	partial map[string][]byte // by channel and link
}

// These are keys of the footer that a repaired message gains.
const (
	undecodedKey = "weir-undecoded"
	rawBodyKey   = "weir-raw-body"
)

const (
	frameHeader = 8
	maxFrame    = 1 << 20

	transferCode  = 0x14
	firstBodyCode = 0x75
	lastBodyCode  = 0x77

	// The places of fields in a transfer.
	handleField  = 0
	moreField    = 5
	abortedField = 9
)

func newRepairingConn(conn net.Conn) *repairingConn {
	return &repairingConn{Conn: conn, in: bufio.NewReaderSize(conn, 64<<10), partial: map[string][]byte{}}
}

// Read gives the client one frame after another.
func (c *repairingConn) Read(p []byte) (n int, err error) {
	if len(c.ready) == 0 {
		if c.ready, err = c.nextFrame(); err != nil {
			return 0, err
		}
	}
	n = copy(p, c.ready)
	c.ready = c.ready[n:]
	return n, nil
}

// nextFrame reads one frame. It keeps back the parts of a message until its last frame, which then has them
// all.
func (c *repairingConn) nextFrame() ([]byte, error) {
	head, err := c.in.Peek(frameHeader)
	if err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(head)
	if bytes.HasPrefix(head, []byte("AMQP")) {
		size = frameHeader
	} else if size < frameHeader || size > maxFrame {
		return nil, errors.New("that is no AMQP frame")
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(c.in, frame); err != nil {
		return nil, err
	}
	performative, payload := cutValue(frame[min(len(frame), 4*int(frame[4])):])
	if size == frameHeader || codeOf(performative) != transferCode {
		return frame, nil
	}

	frame = frame[:len(frame)-len(payload)]
	link := string(frame[6:8]) + string(fieldOf(performative, handleField))
	if before := c.partial[link]; before != nil {
		payload = append(before, payload...)
	}
	delete(c.partial, link)
	switch {
	case isTrue(fieldOf(performative, abortedField)):
	case isTrue(fieldOf(performative, moreField)):
		c.partial[link] = payload
	default:
		frame = append(frame, repairMessage(payload)...)
	}
	binary.BigEndian.PutUint32(frame, uint32(len(frame)))
	return frame, nil
}

// decodes reports whether the client can decode a message.
func decodes(encoded []byte) (ok bool) {
	defer func() { _ = recover() }() // it is given another program's bytes
	return new(amqp.Message).UnmarshalBinary(encoded) == nil
}

// isPlain reports whether a message certainly decodes, which spares most a second decoding. Each of its
// sections must be a simple value, a short list of those, or a short map from text to those.
func isPlain(encoded []byte) bool {
	// The codes are AMQP's. A simple value is no list, map or array, and no char (0x73) or decimal (0x74, 0x84, 0x94).
	isSimple := func(code byte) bool {
		return code >= 0x40 && code < 0xc0 && !slices.Contains([]byte{0x73, 0x74, 0x84, 0x94}, code)
	}
	for len(encoded) > 0 {
		var section, item []byte
		section, encoded = cutValue(encoded)
		if len(section) < 4 || codeOf(section) == 0 || section[1] != 0x53 {
			return false
		}
		value := section[3:]
		if isSimple(value[0]) {
			continue
		}
		if value[0]&0xee != 0xc0 || len(value) > 1<<16 { // not a list or a map, or a long one
			return false
		}
		isMap := value[0]&1 == 1
		items := itemsOf(value)
		for i := 0; len(items) > 0; i++ {
			item, items = cutValue(items)
			if !isSimple(item[0]) || isMap && i%2 == 0 && item[0]&0xed != 0xa1 { // a key must be a string or a symbol
				return false
			}
		}
	}
	return true
}

// repairMessage returns a message that the client can decode. A body that it cannot decode becomes plain
// bytes, and any other such section goes into the footer.
func repairMessage(encoded []byte) (repaired []byte) {
	if isPlain(encoded) || decodes(encoded) {
		return encoded
	}
	var body, undecoded []byte
	for len(encoded) > 0 {
		var section []byte
		section, encoded = cutValue(encoded)
		if code := codeOf(section); code >= firstBodyCode && code <= lastBodyCode {
			body = append(body, section...)
		} else if decodes(section) {
			repaired = append(repaired, section...)
		} else {
			undecoded = append(undecoded, section...)
		}
	}
	rest := &amqp.Message{Footer: amqp.Annotations{undecodedKey: undecoded}}
	if decodes(body) {
		repaired = append(repaired, body...)
	} else {
		rest.Data = [][]byte{body}
		rest.Footer[rawBodyKey] = true
	}
	more, _ := rest.MarshalBinary() // it has only bytes
	return append(repaired, more...)
}

// cutValue splits off the first encoded value, whose code says how wide it is. One that is damaged takes all the rest.
func cutValue(b []byte) (value, rest []byte) {
	rest = b
	for values := 1; values > 0 && len(rest) > 0; values-- {
		size := 0
		switch kind := rest[0] >> 4; {
		case rest[0] == 0: // a descriptor, and then the value
			values += 2
		case kind >= 0x4 && kind <= 0x9:
			size = [...]int{0, 1, 2, 4, 8, 16}[kind-0x4]
		case kind >= 0xa && kind%2 == 0 && len(rest) > 1:
			size = 1 + int(rest[1])
		case kind >= 0xa && len(rest) > 4:
			size = 4 + int(binary.BigEndian.Uint32(rest[1:]))
		default:
			size = len(rest)
		}
		rest = rest[min(len(rest), 1+size):]
	}
	return b[:len(b)-len(rest)], rest
}

// codeOf returns a described value's code, or zero.
func codeOf(value []byte) byte {
	if len(value) < 2 || value[0] != 0 || value[1] != 0x53 && value[1] != 0x80 {
		return 0
	}
	descriptor, _ := cutValue(value[1:])
	return descriptor[len(descriptor)-1]
}

// fieldOf returns a field of a described list, or nothing.
func fieldOf(described []byte, n int) (field []byte) {
	_, list := cutValue(described[1:])
	for rest := itemsOf(list); n >= 0; n-- {
		field, rest = cutValue(rest)
	}
	return field
}

// itemsOf skips the code, the size and the count of a list or a map.
func itemsOf(compound []byte) []byte {
	if len(compound) > 0 && compound[0] >= 0xd0 {
		return compound[min(len(compound), 9):]
	}
	return compound[min(len(compound), 3):]
}

func isTrue(value []byte) bool {
	return slices.Equal(value, []byte{0x41}) || slices.Equal(value, []byte{0x56, 1})
}
