package schema

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/weir/weir/internal/verify/testkit"
)

func logical(base, name string) string {
	return fmt.Sprintf(`{"type":%q,"logicalType":%q}`, base, name)
}

const (
	money      = `{"type":"bytes","logicalType":"decimal","precision":30,"scale":2}`
	fixedMoney = `{"type":"fixed","name":"M","size":3,"logicalType":"decimal","precision":6,"scale":4}`
	linkedList = `{"type":"record","name":"Node","fields":[{"name":"next","type":["null","Node"]}]}`
)

func TestAvroTypes(t *testing.T) {
	f := newFixture(t)
	for _, c := range []struct{ schema, body, text string }{
		{`"null"`, "", `null`},
		{`"boolean"`, "\x01", `true`},
		{`"int"`, long(math.MinInt32), `-2147483648`},
		{`"long"`, long(math.MaxInt64), `9223372036854775807`},
		{`"float"`, "\xcd\xcc\xcc\x3d", `0.1`},
		{`"float"`, "\x00\x00\xc0\x7f", `"NaN"`},
		{`"double"`, "\x00\x00\x00\x00\x00\x00\xf8\x7f", `"NaN"`},
		{`"double"`, "\x00\x00\x00\x00\x00\x00\xf0\xff", `"-Infinity"`},
		{`"double"`, "\x00\x00\x00\x00\x00\x00\x00\x80", `-0.0`},
		{`"double"`, "\x01\x00\x00\x00\x00\x00\x00\x00", `5e-324`},
		{`"string"`, sized("größer <\"\\\n\x00>"), `"größer <\"\\\n\u0000>"`},
		{`"bytes"`, "\xff\x00", `"/wA="`},
		{`["bytes"]`, long(0) + sized("\xff\x00"), `"/wA="`},
		{`{"type":"enum","name":"E","symbols":["NEW","PAID"]}`, long(1), `"PAID"`},
		{`{"type":"array","items":"int"}`, long(2) + long(1) + long(2) + long(0), `[1,2]`},
		{`{"type":"map","values":"null"}`, long(2) + sized("z") + sized("a") + long(0), `{"z":null,"a":null}`},
		{`["null","string"]`, long(1) + sized("a"), `"a"`},
		{linkedList, long(1) + long(0), `{"next":{"next":null}}`},
		{"[" + money + "]", long(0) + sized("\x04\xe2"), `"12.50"`},
		{money, "\xff", `"-0.01"`},
		{money, "\x80\x00\x00\x00\x00\x00\x00\x00\x00", `"-23611832414348226068.48"`},
		{fixedMoney, "\xff\xff\xfe", `"-0.0002"`},
		{logical("bytes", "big-decimal"), sized("\x0c") + long(-3), `"12e3"`},
		{logical("int", "date"), long(-1), `"1969-12-31"`},
		{logical("int", "time-millis"), long(86_399_999), `"23:59:59.999"`},
		{logical("long", "time-micros"), long(-1), `-1`},
		{logical("long", "timestamp-millis"), long(-1), `"1969-12-31T23:59:59.999Z"`},
		{logical("long", "timestamp-millis"), long(math.MaxInt64), `9223372036854775807`},
		{logical("long", "timestamp-micros"), long(1_700_000_000_000_000), `"2023-11-14T22:13:20.000000Z"`},
		{logical("long", "timestamp-nanos"), long(math.MinInt64), `"1677-09-21T00:12:43.145224192Z"`},
		{logical("long", "local-timestamp-millis"), long(1), `"1970-01-01T00:00:00.001"`},
		{`{"type":"fixed","name":"U","size":16,"logicalType":"uuid"}`, "0123456789abcdef", `"30313233-3435-3637-3839-616263646566"`},
		{`{"type":"fixed","name":"D","size":12,"logicalType":"duration"}`, "\x01\x00\x00\x00\x02\x00\x00\x00\x03\x00\x00\x00", `{"months":1,"days":2,"milliseconds":3}`},
		{logical("string", "date"), sized("soon"), `"soon"`},
		{`{"type":"record","name":"Old","fields":[{"name":"a-b","type":"int","default":null}]}`, long(1), `{"a-b":1}`},
	} {
		f.both(f.add(sr.TypeAvro, c.schema)+c.body, c.text)
	}
	inBlocks := long(-1) + long(1) + long(7) + long(1) + long(8) + long(0)
	testkit.Equal(t, "an array in two blocks", f.json(f.add(sr.TypeAvro, `{"type":"array","items":"long"}`)+inBlocks), "[7,8]")
}

func TestAvroReferences(t *testing.T) {
	f := newFixture(t)
	f.register("geo.City", sr.TypeAvro, `{"type":"enum","name":"City","namespace":"geo","symbols":["OSLO"]}`)
	f.register("geo.Address", sr.TypeAvro, `{"type":"record","name":"geo.Address","fields":[{"name":"city","type":"City"}]}`, "geo.City")
	order := `{"type":"record","name":"Order","namespace":"shop","fields":[{"name":"to","type":"geo.Address"},{"name":"from","type":{"type":"geo.City"}}]}`
	f.both(f.add(sr.TypeAvro, order, "geo.Address", "geo.City")+"\x00\x00", `{"to":{"city":"OSLO"},"from":"OSLO"}`)
	f.register("geo.Depot", sr.TypeAvro, `{"type":"record","name":"geo.Depot","fields":[{"name":"in","type":{"type":"enum","name":"City","symbols":["OSLO"]}}]}`)
	f.both(f.add(sr.TypeAvro, `["geo.Address","geo.Depot"]`, "geo.Address", "geo.Depot")+long(1)+"\x00", `{"in":"OSLO"}`)
	f.refuses(f.add(sr.TypeAvro, order), `the type "geo.Address" is not defined`)
}

func TestAvroThatDoesNotFit(t *testing.T) {
	f := newFixture(t)
	id := f.add(sr.TypeAvro, `{"type":"record","name":"R","fields":[{"name":"tags","type":{"type":"array","items":["int","string"]}}]}`)
	f.refuses(id+long(1)+long(1)+long(9)+"abc", "the value does not fit schema 1: at tags.0: it ends too early")
	f.refuses(id+long(1)+long(2), "union's branch")
	f.refuses(id+long(1)+long(0)+long(1<<31), "out of range")
	f.refuses(id+long(1)+long(1)+sized("\xff"), "UTF-8")
	f.refuses(id+long(1)+long(1)+long(-1), "negative")
	f.refuses(id+long(0)+"x", "left over")
}

func TestLimitsOfAvroBodies(t *testing.T) {
	f := newFixture(t)
	nulls := f.add(sr.TypeAvro, `{"type":"array","items":"null"}`)
	f.refuses(nulls+long(1_000_000_000)+long(0), "larger than the limit")
	f.refuses(nulls+strings.Repeat(long(100_000), 100_000)+long(0), "16777216 bytes")
	testkit.Equal(t, "the length of many nulls", len(f.json(nulls+long(50_000)+long(0))), 250_001)

	list := f.add(sr.TypeAvro, linkedList)
	f.both(list+nest(long(1), long(0), "", maxDepth-1), nest(`{"next":`, "null", "}", maxDepth))
	f.refuses(list+nest(long(1), long(0), "", maxDepth), "more than 100 levels")
	f.refusesJSON(list+long(0), nest(`{"next":`, "null", "}", maxDepth+1), "more than 100 levels")
	f.refuses(f.add(sr.TypeAvro, `{"type":"record","name":"R","fields":[{"name":"r","type":"R"}]}`), "more than 100 levels")
	f.refuses(f.add(sr.TypeAvro, money)+strings.Repeat("x", maxDecimalBytes+1), "longer than 512 bytes")

	doubling := `{"type":"record","name":"R0","fields":[]}`
	for i := range 60 {
		doubling = fmt.Sprintf(`{"type":"record","name":"R%d","fields":[{"name":"a","type":%s},{"name":"b","type":"R%d"}]}`, i+1, doubling, i)
	}
	f.refuses(f.add(sr.TypeAvro, doubling), "larger than the limit")
}

func TestACorrectionKeepsItsBranchOfAUnion(t *testing.T) {
	f := newFixture(t)
	events := f.add(sr.TypeAvro, `[
		{"type":"record","name":"Paid","fields":[{"name":"id","type":"int"}]},
		{"type":"record","name":"Refunded","fields":[{"name":"id","type":"int"}]},
		{"type":"record","name":"Noted","fields":[{"name":"note","type":"string"}]}]`)
	refund := events + long(1) + long(7)
	testkit.Equal(t, "still a refund", f.encoded(refund, "\uFEFF {\r\n \"id\": 8}\r\n"), events+long(1)+long(8))
	testkit.Equal(t, "another event", f.encoded(refund, `{"note":"a"}`), events+long(2)+sized("a"))
	testkit.Equal(t, "for a broken original", f.encoded(events, `{"id":8}`), events+long(0)+long(8))

	// At each level the first branch fails only after all that is below it has been encoded.
	tree := f.add(sr.TypeAvro, `{"type":"record","name":"A","fields":[{"name":"next","type":["null","A",
		{"type":"record","name":"B","fields":[{"name":"next","type":["null","A","B"]},{"name":"tag","type":"string"}]}]},
		{"name":"tag","type":"int"}]}`)
	text := `{"next":` + nest(`{"next":`, "null", `,"tag":"b"}`, 80) + `,"tag":1}`
	testkit.Equal(t, "nested unions", f.json(f.encoded(tree, text)), text)
}

func TestCorrectionsThatDoNotFitAvro(t *testing.T) {
	f := newFixture(t)
	record := `{"type":"record","name":"R","fields":[{"name":"n","type":["null","int"]}]}`
	for _, c := range []struct{ schema, text, words string }{
		{record, `{}`, `"n" is missing`},
		{record, `{"n":1,"m":1}`, `no field "m"`},
		{record, `{"n":1,"n":2}`, "twice"},
		{record, `{"n":2147483648}`, "at n: expected an integer of 32 bits"},
		{`"long"`, `1.5`, "integer"},
		{`"float"`, `1e39`, "32 bits"},
		{`"bytes"`, `"?"`, "base64"},
		{`{"type":"enum","name":"E","symbols":["NEW","PAID"]}`, `"paid"`, "one of NEW, PAID"},
		{money, `"1.005"`, "2 after the point"},
		{money, `"1e999999999"`, "30 digits"},
		{money, `".-5"`, "a decimal"},
		{fixedMoney, `100`, "at most 6 digits"},
		{logical("long", "timestamp-millis"), `"2024-01-01T00:00:00.0001Z"`, "no finer"},
		{logical("long", "timestamp-nanos"), `"2300-01-01T00:00:00Z"`, "a time"},
	} {
		f.refusesJSON(f.add(sr.TypeAvro, c.schema), c.text, c.words)
	}
	for _, c := range []struct{ schema, text, want string }{
		{money, `12.5`, `"12.50"`},
		{logical("long", "timestamp-millis"), `"2024-01-01T01:00:00+01:00"`, `"2024-01-01T00:00:00.000Z"`},
	} {
		testkit.Equal(t, "another spelling", f.json(f.encoded(f.add(sr.TypeAvro, c.schema), c.text)), c.want)
	}
}

// An avroSample is a random schema, and a source of random bodies for it.
type avroSample struct {
	schema string
	body   func() string
}

func randomAvro(r *rand.Rand, depth int) avroSample {
	name := fmt.Sprint("N", r.Uint64())
	number := func(bits int) func() string {
		return func() string { return long(int64(r.Uint64()) >> (64 - bits + r.IntN(bits))) }
	}
	noise := func(n int) string {
		b := make([]byte, n)
		for i := range b {
			b[i] = byte(r.Uint32())
		}
		return string(b)
	}
	finite := func(size int) func() string {
		return func() string { return noise(size-1) + string([]byte{byte(r.IntN(0x7f) + 0x80*r.IntN(2))}) }
	}
	leaves := []avroSample{
		{`"null"`, func() string { return "" }},
		{`"boolean"`, func() string { return string(rune(r.IntN(2))) }},
		{`"int"`, number(32)}, {`"long"`, number(64)}, {`"float"`, finite(4)}, {`"double"`, finite(8)},
		{`"string"`, func() string { return sized(randomText(r)) }},
		{`"bytes"`, func() string { return sized(noise(r.IntN(5))) }},
		{`{"type":"enum","name":"` + name + `","symbols":["A","B"]}`, func() string { return long(r.Int64N(2)) }},
		{`{"type":"fixed","name":"` + name + `","size":16,"logicalType":"uuid"}`, func() string { return noise(16) }},
		{`{"type":"fixed","name":"` + name + `","size":12,"logicalType":"duration"}`, func() string { return noise(12) }},
		{money, func() string {
			n := new(big.Int).SetBytes([]byte(noise(r.IntN(12))))
			return sized(string(decimal{unscaled: n.Mul(n, big.NewInt(r.Int64N(3)-1))}.bytes(0)))
		}},
		{logical("int", "date"), number(32)}, {logical("int", "time-millis"), number(32)}, {logical("long", "time-micros"), number(64)},
		{logical("long", []string{"", "local-"}[r.IntN(2)]+"timestamp-"+[]string{"millis", "micros", "nanos"}[r.IntN(3)]), number(64)},
	}
	if depth == 0 {
		return leaves[r.IntN(len(leaves))]
	}
	a, b := randomAvro(r, r.IntN(depth)), randomAvro(r, r.IntN(depth))
	record := func(name string, s avroSample) string {
		return `{"type":"record","name":"` + name + `","fields":[{"name":"f","type":` + s.schema + `}]}`
	}
	block := func(key func(int) string) func() string {
		return func() string {
			n := r.IntN(3)
			body := long(int64(n))
			for i := range n {
				body += key(i) + a.body()
			}
			return body + strings.Repeat(long(0), min(n, 1))
		}
	}
	return []avroSample{
		{`{"type":"array","items":` + a.schema + `}`, block(func(int) string { return "" })},
		{`{"type":"map","values":` + a.schema + `}`, block(func(i int) string { return sized(fmt.Sprint(randomText(r), i)) })},
		{`{"type":"record","name":"` + name + `","fields":[{"name":"a","type":` + a.schema + `},{"name":"b","type":` + b.schema + `}]}`,
			func() string { return a.body() + b.body() }},
		{"[" + record(name+"a", a) + "," + record(name+"b", b) + "]", func() string {
			branch := r.IntN(2)
			return long(int64(branch)) + []avroSample{a, b}[branch].body()
		}},
	}[r.IntN(4)]
}

func randomText(r *rand.Rand) string {
	letters := []rune("a7.*\"\\/\n\x00\x1f\x7fé\u2028😀")
	text := make([]rune, r.IntN(5))
	for i := range text {
		text[i] = letters[r.IntN(len(letters))]
	}
	return string(text)
}

// damage changes one byte of a body, or cuts it short.
func damage(r *rand.Rand, body []byte) []byte {
	body = append([]byte{}, body...)
	if len(body) == 0 || r.IntN(4) == 0 {
		return body[:r.IntN(len(body)+1)]
	}
	body[r.IntN(len(body))] = byte(r.Uint32())
	return body
}

func TestEncodeReversesDecodeInAvro(t *testing.T) {
	for seed := range uint64(3000) {
		r := rand.New(rand.NewPCG(seed, 1))
		sample := randomAvro(r, 1+r.IntN(4))
		compiled, err := compileAvro([]source{{text: sample.schema}})
		testkit.Must(t, err)
		c := compiled.(*avroType)
		body := []byte(sample.body())
		text, err := c.decode(body)
		back, encodeErr := c.encode(text, body)
		if err != nil || encodeErr != nil || !json.Valid(text) || string(back) != string(body) {
			t.Fatalf("seed %d: %s\n%q\n%s (%v)\n%q (%v)", seed, sample.schema, body, text, err, back, encodeErr)
		}
		if text, err := c.decode(damage(r, body)); err == nil && !json.Valid(text) {
			t.Fatalf("seed %d: a damaged body gives %s", seed, text)
		}
	}
}

// TestAvroAgreesWithAnotherImplementation compares values, where that one's JSON is the same as ours.
func TestAvroAgreesWithAnotherImplementation(t *testing.T) {
	compared := 0
	for seed := range uint64(2000) {
		r := rand.New(rand.NewPCG(seed, 2))
		sample := randomAvro(r, 1+r.IntN(3))
		if strings.Contains(sample.schema, "logicalType") {
			continue
		}
		body := []byte(sample.body())
		var theirs, want, got any
		_, err := avro.MustParse(sample.schema).Decode(body, &theirs)
		testkit.Must(t, err)
		theirText, err := json.Marshal(theirs)
		testkit.Must(t, err, json.Unmarshal(theirText, &want))
		compiled, err := compileAvro([]source{{text: sample.schema}})
		testkit.Must(t, err)
		text, err := compiled.(*avroType).decode(body)
		testkit.Must(t, err, json.Unmarshal(text, &got))
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("seed %d: got %s, want %s", seed, text, theirText)
		}
		compared++
	}
	testkit.Equal(t, "enough were compared", compared > 500, true)
}
