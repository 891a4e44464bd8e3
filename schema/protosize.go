package schema

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// checkProtoSize refuses a body that would take too much memory to parse.
func checkProtoSize(message protoreflect.MessageDescriptor, body []byte) error {
	if len(body) <= 2*maxProtobufMessages { // A message takes two bytes at least.
		return nil
	}
	if len(body) > maxJSONBytes {
		return fmt.Errorf("it is larger than %d MiB", maxJSONBytes>>20)
	}
	var c protoCount
	c.add(message, body, 0)
	switch {
	case c.messages > maxProtobufMessages:
		return fmt.Errorf("it has more than %d messages and map entries", maxProtobufMessages)
	case c.values > maxProtobufValues:
		return fmt.Errorf("it has more than %d values", maxProtobufValues)
	}
	return nil
}

type protoCount struct{ messages, values int }

// add counts what a message holds. It stops at what is malformed or too deep, which the parser then refuses.
func (c *protoCount) add(message protoreflect.MessageDescriptor, b []byte, depth int) {
	for len(b) > 0 && depth <= maxDepth && c.messages <= maxProtobufMessages && c.values <= maxProtobufValues {
		number, wireType, size := protowire.ConsumeField(b)
		if size < 0 {
			return
		}
		_, _, tagSize := protowire.ConsumeTag(b)
		content := b[tagSize:size]
		b = b[size:]
		if wireType == protowire.BytesType {
			content, _ = protowire.ConsumeBytes(content)
		}
		field := message.Fields().ByNumber(number)
		switch {
		case field == nil:
		case field.Message() != nil:
			c.messages++
			c.values++
			c.add(field.Message(), content, depth+1)
		case wireType == protowire.BytesType:
			c.values += valuesIn(content, field.Kind())
		default:
			c.values++
		}
	}
}

// valuesIn returns how many values are in a field that has a length: one string, or several packed numbers.
func valuesIn(content []byte, kind protoreflect.Kind) (n int) {
	switch kind {
	case protoreflect.StringKind, protoreflect.BytesKind:
		return 1
	case protoreflect.FloatKind, protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind:
		return len(content) / 4
	case protoreflect.DoubleKind, protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind:
		return len(content) / 8
	}
	for _, c := range content {
		if c < 0x80 { // the last byte of a varint
			n++
		}
	}
	return n
}
