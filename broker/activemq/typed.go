package activemq

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// typedFormat is the first byte of an encoded wire. docs/reference/formats.md describes the rest.
const typedFormat = 1

var errTypedDamaged = errors.New("the AMQP value of a header is damaged")

// typedCodec implements broker.TypedCodec for a wire.
type typedCodec struct{}

func (typedCodec) EncodeTyped(value fmt.Stringer) ([]byte, error) {
	w, ok := value.(wire)
	if !ok {
		return nil, fmt.Errorf("a header has a value of the type %T, which is not ActiveMQ's", value)
	}
	data := binary.AppendUvarint([]byte{typedFormat}, uint64(len(w.Text)))
	data = append(data, w.Text...)
	return append(data, w.Encoded...), nil
}

func (typedCodec) DecodeTyped(data []byte) (fmt.Stringer, error) {
	if len(data) == 0 {
		return nil, errTypedDamaged
	}
	if data[0] != typedFormat {
		return nil, fmt.Errorf("the AMQP value of a header has format %d, which needs a newer weir", data[0])
	}
	size, n := binary.Uvarint(data[1:])
	if n <= 0 || size > uint64(len(data)-1-n) {
		return nil, errTypedDamaged
	}
	rest := data[1+n:]
	return wire{Text: string(rest[:size]), Encoded: append([]byte(nil), rest[size:]...)}, nil
}
