package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"

	"github.com/bufbuild/protocompile"
	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/schema"
)

// A format is how a serializer has encoded an order.
type format string

// The formats.
const (
	inAvro       format = "Avro"
	inProtobuf   format = "Protobuf"
	inJSONSchema format = "JSON Schema"
)

const orderSchemaID = 1

var orderSchemas = map[format]sr.Schema{
	inAvro: {Type: sr.TypeAvro, Schema: `{"type": "record", "name": "Order", "fields": [
		{"name": "customer", "type": "int"}, {"name": "seq", "type": "int"}, {"name": "id", "type": "int"},
		{"name": "status", "type": "string"}, {"name": "currency", "type": "string"}, {"name": "total", "type": "double"},
		{"name": "items", "type": {"type": "array", "items": {"type": "record", "name": "Item", "fields": [
			{"name": "sku", "type": "string"}, {"name": "quantity", "type": "int"}, {"name": "price", "type": "double"}]}}},
		{"name": "note", "type": "string"}]}`},
	inProtobuf: {Type: sr.TypeProtobuf, Schema: `syntax = "proto3";
		message Order { int32 customer = 1; int32 seq = 2; int32 id = 3; string status = 4; string currency = 5; double total = 6;
			repeated Item items = 7; string note = 8; }
		message Item { string sku = 1; int32 quantity = 2; double price = 3; }`},
	inJSONSchema: {Type: sr.TypeJSON, Schema: `{"type": "object"}`},
}

// decodingTrials compares weir with a plain poll loop that has a library turn each value into JSON.
func decodingTrials(f format, libraryName string, orders data) []trial {
	orders.Format = f
	return []trial{
		{Name: "franz-go and " + libraryName, Contender: useFranzDecoding, data: orders},
		{Name: "weir", Contender: useWeir, data: orders, Ranked: true},
	}
}

// prefix is what a serializer puts before an order.
func (f format) prefix() []byte {
	prefix := []byte{0, 0, 0, 0, orderSchemaID}
	if f == inProtobuf {
		return append(prefix, 0) // the index of the first message
	}
	return prefix
}

// A library translates between an order's JSON and its encoding. What decode returns is valid until its next call.
type library struct {
	encode, decode func([]byte) ([]byte, error)
}

func (f format) library() (library, error) {
	switch f {
	case inAvro:
		return avroLibrary()
	case inProtobuf:
		return protobufLibrary()
	}
	checked := func(text []byte) ([]byte, error) {
		if !json.Valid(text) {
			return nil, errors.New("it is not JSON")
		}
		return text, nil
	}
	return library{encode: checked, decode: checked}, nil
}

// avroLibrary decodes as a program must that knows the schema only at run time. It reuses all that it can.
func avroLibrary() (library, error) {
	s, err := avro.Parse(orderSchemas[inAvro].Schema)
	var fields map[string]any
	var text []byte
	return library{
		encode: func(text []byte) ([]byte, error) {
			if err := s.DecodeJSON(text, &fields); err != nil {
				return nil, err
			}
			return s.Encode(fields)
		},
		decode: func(body []byte) (_ []byte, err error) {
			if _, err := s.Decode(body, &fields, avro.AliasInput()); err != nil {
				return nil, err
			}
			text, err = s.AppendEncodeJSON(text[:0], fields)
			return text, err
		},
	}, err
}

func protobufLibrary() (library, error) {
	const name = "order.proto"
	sources := protocompile.SourceAccessorFromMap(map[string]string{name: orderSchemas[inProtobuf].Schema})
	compiler := protocompile.Compiler{Resolver: &protocompile.SourceResolver{Accessor: sources}}
	files, err := compiler.Compile(context.Background(), name)
	if err != nil {
		return library{}, err
	}
	m := dynamicpb.NewMessage(files[0].Messages().Get(0))
	var text []byte
	return library{
		encode: func(text []byte) ([]byte, error) {
			if err := protojson.Unmarshal(text, m); err != nil {
				return nil, err
			}
			return proto.Marshal(m)
		},
		decode: func(body []byte) (_ []byte, err error) {
			if err := proto.Unmarshal(body, m); err != nil {
				return nil, err
			}
			text, err = protojson.MarshalOptions{}.MarshalAppend(text[:0], m)
			return text, err
		},
	}, nil
}

// serializing returns publish for messages whose JSON is first to be encoded. Without a format it changes nothing.
func (f format) serializing(publish func([]broker.Message) error) func([]broker.Message) error {
	if f == "" {
		return publish
	}
	return func(msgs []broker.Message) error {
		lib, err := f.library()
		if err != nil {
			return err
		}
		for i := range msgs {
			body, err := lib.encode(msgs[i].Value)
			if err != nil {
				return err
			}
			msgs[i].Value = append(f.prefix(), body...)
		}
		return publish(msgs)
	}
}

// decoder returns weir's decoder, with a registry that lasts as long as the process. It is nil without a format.
func (f format) decoder() (broker.Decoder, error) {
	if f == "" {
		return nil, nil
	}
	return schema.Open(f.registry().URL())
}

// registry starts a registry that has the order's schema.
func (f format) registry() *srfake.Registry {
	registry := srfake.New()
	registry.SeedSchema("orders-value", 1, orderSchemaID, orderSchemas[f])
	return registry
}

// recordDecoder returns a function that has the format's library turn a record into JSON, which is valid until its next call.
func (f format) recordDecoder() (func(*kgo.Record) []byte, error) {
	lib, err := f.library()
	prefixSize := len(f.prefix())
	return func(r *kgo.Record) []byte {
		text, err := lib.decode(r.Value[prefixSize:])
		if err != nil {
			log.Fatalf("an order cannot be decoded: %v", err)
		}
		return text
	}, err
}

func runFranzDecoding(ctx context.Context, m *meter) error {
	decode, err := m.Format.recordDecoder()
	if err != nil {
		return err
	}
	return pollWithFranz(ctx, m, func(r *kgo.Record) { m.handle(decode(r)) })
}
