package rocketmq

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"golang.org/x/crypto/cryptobyte"
)

// A record is a message as the broker stores it.
type record struct {
	offset, physical int64 // in its queue, and in the broker's one log
	flag, system     uint32
	born, stored     time.Time
	body             []byte
	fields           string
}

// The bits of a record's system flag.
const (
	compressed  = 1
	bornOnV6    = 1 << 4
	storedOnV6  = 1 << 5
	codecMask   = 7 << 8
	codecLZ4    = 1 << 8
	codecZstd   = 2 << 8
	longTopicID = 0xdaa320ab // in place of the usual magic number
)

var errDamaged = errors.New("the broker sent a message that cannot be read")

// decodeRecords reads the body of a pull's response.
func decodeRecords(b cryptobyte.String) (records []record, err error) {
	for !b.Empty() {
		var r record
		var size, magic, bodySize uint32
		var offset, physical, born, stored uint64
		var one, topic, fields cryptobyte.String
		host := func(v6 uint32) int {
			if r.system&v6 != 0 {
				return 16 + 4
			}
			return 4 + 4
		}
		// What is skipped: the body's checksum and the queue's id; the hosts; the count of retries and a transaction's offset.
		ok := b.ReadUint32(&size) && b.ReadBytes((*[]byte)(&one), int(size)-4) &&
			one.ReadUint32(&magic) && one.Skip(4+4) && one.ReadUint32(&r.flag) && one.ReadUint64(&offset) && one.ReadUint64(&physical) && one.ReadUint32(&r.system) &&
			one.ReadUint64(&born) && one.Skip(host(bornOnV6)) && one.ReadUint64(&stored) && one.Skip(host(storedOnV6)) && one.Skip(4+8) &&
			one.ReadUint32(&bodySize) && one.ReadBytes(&r.body, int(bodySize)) &&
			(magic == longTopicID && one.ReadUint16LengthPrefixed(&topic) || magic != longTopicID && one.ReadUint8LengthPrefixed(&topic)) &&
			one.ReadUint16LengthPrefixed(&fields)
		if !ok {
			return nil, errDamaged
		}
		r.offset = int64(offset)
		r.physical = int64(physical)
		r.fields = string(fields)
		r.born = time.UnixMilli(int64(born))
		r.stored = time.UnixMilli(int64(stored))
		records = append(records, r)
	}
	return records, nil
}

// maxInflated is 16 times the largest message that producers send by default.
const maxInflated = 64 << 20

var zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) { return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxInflated)) })

// value returns the body, without the producer's compression.
func (r *record) value() (value []byte, err error) {
	var in io.Reader
	switch codec := r.system & codecMask; {
	case r.system&compressed == 0:
		return r.body, nil
	case codec == codecZstd:
		decoder, err := zstdDecoder()
		if err != nil {
			return nil, err
		}
		return decoder.DecodeAll(r.body, nil)
	case codec == codecLZ4:
		in = lz4.NewReader(bytes.NewReader(r.body))
	default:
		if in, err = zlib.NewReader(bytes.NewReader(r.body)); err != nil {
			return nil, err
		}
	}
	value, err = io.ReadAll(io.LimitReader(in, maxInflated+1))
	if len(value) > maxInflated {
		return nil, errors.New("it is larger than 64 MiB")
	}
	return value, err
}

// What ends a field's name, and its value.
const (
	endOfName  = "\x01"
	endOfValue = "\x02"
)

func decodeFields(text string) map[string]string {
	fields := map[string]string{}
	for field := range strings.SplitSeq(text, endOfValue) {
		if name, value, ok := strings.Cut(field, endOfName); ok {
			fields[name] = value
		}
	}
	return fields
}

func encodeFields(fields map[string]string) string {
	var b strings.Builder
	for name, value := range fields {
		b.WriteString(name + endOfName + value + endOfValue)
	}
	return b.String()
}

// appendToBatch encodes a record for a batch. It leaves the magic number and the checksum to the broker.
func appendToBatch(b []byte, r *record) []byte {
	b = binary.BigEndian.AppendUint32(b, uint32(22+len(r.body)+len(r.fields)))
	b = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(b, 0), r.flag)
	b = append(binary.BigEndian.AppendUint32(b, uint32(len(r.body))), r.body...)
	return append(binary.BigEndian.AppendUint16(b, uint16(len(r.fields))), r.fields...)
}
