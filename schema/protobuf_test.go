package schema

import (
	"encoding/base64"
	"encoding/json"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/weir/weir/internal/verify/testkit"
)

const (
	proto3       = `syntax = "proto3"; `
	firstMessage = "\x00"
	knownImports = `import "google/protobuf/timestamp.proto"; import "google/protobuf/duration.proto"; import "google/protobuf/wrappers.proto";
		import "google/protobuf/struct.proto"; import "google/protobuf/any.proto"; import "google/protobuf/field_mask.proto";
		import "google/type/money.proto"; import "confluent/type/decimal.proto"; import "confluent/meta.proto"; `
)

func firstOf(t *testing.T, schema string) protoMessage {
	t.Helper()
	file, err := compileProtobuf([]source{{text: schema}})
	testkit.Must(t, err)
	return protoMessage{file.(protoFile).Messages().Get(0)}
}

// marshal returns the first message of a schema, from Protobuf's text format.
func marshal(t *testing.T, schema, text string) string {
	t.Helper()
	m := dynamicpb.NewMessage(firstOf(t, schema).MessageDescriptor)
	testkit.Must(t, prototext.Unmarshal([]byte(text), m))
	body, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	testkit.Must(t, err)
	return string(body)
}

func TestProtobufTypes(t *testing.T) {
	f := newFixture(t)
	for _, c := range []struct{ fields, value, text string }{
		{`int64 order_id = 2; uint64 userID = 1 [json_name = "u"];`, `order_id: -9223372036854775808 userID: 18446744073709551615`,
			`{"order_id":-9223372036854775808,"userID":18446744073709551615}`},
		{`int32 n = 1; string s = 2; bytes b = 3; repeated int32 l = 4; map<string, int32> m = 5; bool t = 6; optional int32 o = 7; M sub = 8;`, ``,
			`{"n":0,"s":"","b":"","l":[],"m":{},"t":false}`},
		{`oneof pick { int32 a = 1; string b = 2; }`, `a: 0`, `{"a":0}`},
		{`repeated float f = 1; double d = 2;`, `f: [0.1, inf, 3] d: -0.0`, `{"f":[0.1,"Infinity",3.0],"d":-0.0}`},
		{`enum E { NEW = 0; PAID = 1; } repeated E e = 1;`, `e: [PAID, 9]`, `{"e":["PAID",9]}`},
		{`map<int32, bytes> m = 1;`, `m { key: 2 value: "\xff" } m { key: -1 }`, `{"m":{"-1":"","2":"/w=="}}`},
		{`repeated MEntry m = 1; message MEntry { option map_entry = true; string key = 1; int32 value = 2; }`, `m { key: "a" value: 1 }`, `{"m":{"a":1}}`},
		{`repeated google.protobuf.Timestamp t = 1;`, `t { seconds: 1 nanos: 5000000 } t { seconds: 999999999999 }`,
			`{"t":["1970-01-01T00:00:01.005Z",{"seconds":999999999999,"nanos":0}]}`},
		{`google.protobuf.Duration d = 1; google.protobuf.FieldMask m = 2;`, `d { seconds: 90 } m { paths: "a.b" }`, `{"d":"90s","m":"a.b"}`},
		{`google.protobuf.Int64Value n = 1;`, `n { value: 9007199254740993 }`, `{"n":9007199254740993}`},
		{`google.protobuf.Struct s = 1; google.protobuf.Value v = 2;`,
			`s { fields { key: "b" value { bool_value: true } } fields { key: "a" value { number_value: 1 } } } v { null_value: NULL_VALUE }`, `{"s":{"a":1,"b":true},"v":null}`},
		{`google.protobuf.Any a = 1;`, `a { type_url: "x/y.Z" value: "\x08\x01" }`, `{"a":{"type_url":"x/y.Z","value":"CAE="}}`},
		{`google.type.Money m = 1;`, `m { currency_code: "EUR" units: 12 }`, `{"m":{"currency_code":"EUR","units":12,"nanos":0}}`},
		{`confluent.type.Decimal d = 1 [(confluent.field_meta) = { params: [{ key: "scale", value: "2" }] }];`, `d { value: "\x04\xe2" precision: 4 scale: 2 }`, `{"d":"12.50"}`},
	} {
		schema := proto3 + knownImports + "message M { " + c.fields + " }"
		f.both(f.add(sr.TypeProtobuf, schema)+firstMessage+marshal(t, schema, c.value), c.text)
	}
}

func TestProtobufSyntaxes(t *testing.T) {
	f := newFixture(t)
	proto2 := f.add(sr.TypeProtobuf, `syntax = "proto2"; enum E { A = 1; B = 2; } message M {
		required int32 id = 1; optional E e = 2 [default = B]; repeated E all = 3 [packed = true]; optional group G = 4 { optional int32 n = 1; }
		extensions 100 to 200; } extend M { optional int32 more = 100; }`) + firstMessage
	f.both(proto2+"\x08\x00\x1a\x01\x02\x23\x08\x01\x24", `{"id":0,"all":["B"],"g":{"n":1}}`)
	f.refuses(proto2, "required field M.id")
	edition := f.add(sr.TypeProtobuf, `edition = "2023"; message M { int32 a = 1; int32 b = 2 [features.field_presence = IMPLICIT];
		M c = 3 [features.message_encoding = DELIMITED]; }`) + firstMessage
	f.both(edition+"\x1b\x1c", `{"b":0,"c":{"b":0}}`)

	serialized, err := proto.Marshal(protodesc.ToFileDescriptorProto(firstOf(t, proto3+knownImports+"message M { google.type.Money m = 1; }").ParentFile()))
	testkit.Must(t, err)
	f.both(f.add(sr.TypeProtobuf, base64.StdEncoding.EncodeToString(serialized))+firstMessage, `{}`)
	f.refuses(f.add(sr.TypeProtobuf, "message M {\n int32 = 1; }"), "cannot be compiled", ":2:")
}

func TestEachCommonTypeCompiles(t *testing.T) {
	for name := range commonTypes {
		m := firstOf(t, proto3+`import "`+name+`"; message M {}`)
		testkit.Equal(t, "the import", m.ParentFile().Imports().Get(0).Path(), name)
	}
}

func TestProtobufReferencesAndIndexes(t *testing.T) {
	f := newFixture(t)
	f.register("geo/city.proto", sr.TypeProtobuf, proto3+`package geo; enum City { OSLO = 0; }`)
	f.register("geo/address.proto", sr.TypeProtobuf, proto3+`package geo; import public "geo/city.proto"; message Address { City city = 1; }`, "geo/city.proto")
	schema := proto3 + `package shop; import "geo/address.proto";
		message First { geo.City city = 1; }
		message Second { map<string, string> labels = 1; message Inner { geo.Address to = 1; } }`
	id := f.add(sr.TypeProtobuf, schema, "geo/address.proto")
	f.both(id+firstMessage, `{"city":"OSLO"}`)
	f.both(id+long(1)+long(1), `{"labels":{}}`)
	f.both(id+long(2)+long(1)+long(0)+"\x0a\x00", `{"to":{"city":"OSLO"}}`)
	f.refuses(id, "no message indexes")
	for _, indexes := range []string{long(1) + long(2), long(1) + long(-1), long(2) + long(1) + long(1), long(math.MaxInt64)} {
		f.refuses(id+indexes, "name no message")
	}
	f.refuses(f.add(sr.TypeProtobuf, schema), "cannot be compiled", "geo.City")
}

func TestProtobufThatDoesNotFit(t *testing.T) {
	f := newFixture(t)
	id := f.add(sr.TypeProtobuf, proto3+`message M { int32 n = 1; string s = 2; oneof pick { bool a = 3; bool b = 4; } map<int32, bool> m = 5; }`) + firstMessage
	f.refuses(id+"\x12\x09abc", "does not fit schema 1", "it is no M")
	f.refuses(id+"\x0a\x01a", "at n: expected the type int32")
	f.refuses(id+"\x12\x01\xff", "UTF-8")
	f.refuses(id+"\x2a\x04\x08\x01\x0a\x00", "damaged")
	testkit.Equal(t, "with a field that the schema lacks", f.json(id+"\x78\x01"), `{"n":0,"s":"","m":{}}`)
	f.refusesJSON(id, `{"N":1}`, `no field "N"`)
	f.refusesJSON(id, `{"n":"one"}`, "at n: expected an integer")
	f.refusesJSON(id, `{"a":true,"b":true}`, "only one")
	f.refusesJSON(id, `{"m":{"x":true}}`, "in a key")
	testkit.Equal(t, "null is not set", f.encoded(id, `{"a":null,"n":1}`), id+"\x08\x01")
}

func TestLimitsOfProtobufBodies(t *testing.T) {
	f := newFixture(t)
	id := f.add(sr.TypeProtobuf, proto3+`message M { M next = 1; repeated Empty many = 2; repeated bool flags = 3; } message Empty {}`) + firstMessage
	within := func(tag string, body string) string { return string(protowire.AppendString([]byte(tag), body)) }
	deep := ""
	for range maxDepth {
		deep = within("\x0a", deep)
	}
	f.refuses(id+deep, "depth")
	f.refuses(id+within("\x0a", strings.Repeat("\x12\x00", maxProtobufMessages)), "more than 100000 messages")
	f.refuses(id+within("\x1a", strings.Repeat("\x01", maxProtobufValues+1)), "more than 1000000 values")
	testkit.Equal(t, "flags below the limit", strings.Count(f.json(id+within("\x1a", strings.Repeat("\x01", 300_000))), "true"), 300_000)
	f.refusesJSON(id, nest(`{"next":`, "{}", "}", maxDepth), "more than 100 levels")
}

func randomMessage(r *rand.Rand, desc protoreflect.MessageDescriptor, depth int) protoreflect.Message {
	m := dynamicpb.NewMessage(desc)
	for i := range desc.Fields().Len() {
		field := desc.Fields().Get(i)
		if field.Message() != nil && depth == 0 {
			continue
		}
		for range r.IntN(3) {
			switch {
			case field.IsMap():
				m.Mutable(field).Map().Set(randomValue(r, field.MapKey(), depth).MapKey(), randomValue(r, field.MapValue(), depth))
			case field.IsList():
				m.Mutable(field).List().Append(randomValue(r, field, depth))
			default:
				m.Set(field, randomValue(r, field, depth))
			}
		}
	}
	return m
}

func randomValue(r *rand.Rand, field protoreflect.FieldDescriptor, depth int) protoreflect.Value {
	n := int64(r.Uint64()) >> r.IntN(64)
	if field.Message() != nil {
		return protoreflect.ValueOfMessage(randomMessage(r, field.Message(), depth-1))
	}
	return protoreflect.ValueOf(map[string]any{
		"bool": n > 0, "int32": int32(n), "sint64": n, "int64": n, "fixed32": uint32(n), "uint64": uint64(n), "enum": protoreflect.EnumNumber(n % 3),
		"float": math.Float32frombits(r.Uint32()), "double": math.Float64frombits(r.Uint64()), "string": randomText(r), "bytes": []byte(randomText(r)),
	}[field.Kind().String()])
}

const everyKind = proto3 + knownImports + `message M {
	enum E { A = 0; B = 1; }
	bool a = 1; int32 b = 2; sint64 c = 3; fixed32 d = 4; uint64 e = 5; float f = 6; repeated double g = 7; string h = 8; bytes i = 9; E j = 10;
	optional int64 k = 11; oneof pick { string l = 12; M m = 13; } repeated M n = 14;
	map<string, M> o = 15; map<sint64, E> p = 16; map<bool, bytes> q = 17; google.protobuf.UInt64Value r = 18; `

func TestEncodeReversesDecodeInProtobuf(t *testing.T) {
	plain := firstOf(t, everyKind+"}")
	timed := firstOf(t, everyKind+"google.protobuf.Timestamp s = 19; google.protobuf.Duration t = 20; google.protobuf.Any u = 21; }")
	for seed := range uint64(1000) {
		r := rand.New(rand.NewPCG(seed, 3))
		c := []protoMessage{plain, timed}[seed%2]
		m := randomMessage(r, c.MessageDescriptor, 2).Interface()
		body, err := proto.Marshal(m)
		testkit.Must(t, err)
		text, err := c.decode(body)
		testkit.Must(t, err)
		encoded, err := c.encode(text, body)
		back := dynamicpb.NewMessage(c.MessageDescriptor)
		testkit.Must(t, err, proto.Unmarshal(encoded, back))
		again, err := c.decode(encoded)
		if err != nil || !proto.Equal(back, m) || string(again) != string(text) {
			t.Fatalf("seed %d: %s\nbecame %s (%v)", seed, text, again, err)
		}
		// Protobuf's own parser reads our JSON too, but for times that are out of its range.
		if err := protojson.Unmarshal(text, back); c == plain && (err != nil || !proto.Equal(back, m)) {
			t.Fatalf("seed %d: protojson reads %s as %v (%v)", seed, text, back, err)
		}
		if text, err := c.decode(damage(r, body)); err == nil && !json.Valid(text) {
			t.Fatalf("seed %d: a damaged body gives %s", seed, text)
		}
	}
}
