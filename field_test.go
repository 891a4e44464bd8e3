package weir_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestRouteIsFoundHoweverItsValueIsSpelled(t *testing.T) {
	handle := weir.ByField(weir.JSONField("v"), weir.Routes{"2": weir.Ignore})
	testkit.Must(t, handle(t.Context(), &weir.Message{Value: []byte(`{"v":2.0}`)}))
}

func compressed[W io.WriteCloser](t *testing.T, newWriter func(io.Writer) W, body []byte) []byte {
	var packed bytes.Buffer
	w := newWriter(&packed)
	_, err := w.Write(body)
	testkit.Must(t, err, w.Close())
	return packed.Bytes()
}

func TestJSONIsFoundBehindFramingAndCompression(t *testing.T) {
	const text = `{"order":"A-1"}`
	framed := func(schema uint32) []byte { return append(binary.BigEndian.AppendUint32([]byte{0}, schema), text...) }
	decode := weir.JSON(func(_ context.Context, _ *weir.Message, value struct{ Order string }) error {
		testkit.Equal(t, "the decoded order", value.Order, "A-1")
		return nil
	})
	for name, body := range map[string][]byte{
		"schema 90": framed(90), "schema 91": framed(91), "schema 123": framed(123), "schema 347": framed(347), "schema 23296": framed(23296),
		"gzip":            compressed(t, gzip.NewWriter, []byte(text)),
		"deflate":         compressed(t, zlib.NewWriter, []byte(text)),
		"gzip and schema": compressed(t, gzip.NewWriter, framed(91)),
	} {
		m := &weir.Message{Value: bytes.Clone(body)}
		key, err := weir.JSONField("order")(m)
		testkit.Equal(t, name, fmt.Sprintf("%s %v", key, err), "A-1 <nil>")
		testkit.Equal(t, name+", decoded", decode(t.Context(), m), nil)
		testkit.Equal(t, name+" is unchanged", bytes.Equal(m.Value, body), true)
	}
}

func TestCompressedBodyIsOpenedOnlyUpToALimit(t *testing.T) {
	megabyte := compressed(t, gzip.NewWriter, bytes.Repeat([]byte(" "), 1<<20))
	bomb := &weir.Message{Value: bytes.Repeat(megabyte, 2000)} // gzip streams may be joined
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := weir.JSONField("order")(bomb)
	runtime.ReadMemStats(&after)
	testkit.Contains(t, fmt.Sprint(err), "more than 16 MiB")
	if used := after.TotalAlloc - before.TotalAlloc; used > 100<<20 {
		t.Errorf("a body that opens to 2 GB took %d MB", used>>20)
	}

	_, err = weir.JSONField("order")(&weir.Message{Value: megabyte[:100]})
	testkit.Contains(t, fmt.Sprint(err), "cannot be decompressed")
}

func TestFields(t *testing.T) {
	m := &weir.Message{
		Value:   []byte("\uFEFF" + `{"order":{"id":"A\u002d1","n":12345678901234567890},"items":[{"sku":true}],"a.b":1,"@x*":2,"none":null}`),
		Headers: []weir.Header{{Name: "Tenant", Value: []byte("blue")}, {Name: "tenant", Value: []byte("red")}},
	}
	for spec, want := range map[string]string{
		"json:order.id": "A-1", "JSON: $.order.id": "A-1", "json:.order.n": "12345678901234567890",
		"json:items[0].sku": "true", "json:items.0.sku": "true", `json:a\.b`: "1", "json:@x*": "2",
		"header:Tenant": "blue", "header:TENANT": "red",
		"json:order":  `the JSON field "order" is an object or array, not a string or number`,
		"json:none":   `the JSON field "none" is null`,
		"json:ord*":   `the body has no JSON field "ord*"`,
		"header:x":    `the message has no header "x"`,
		"routing-key": "the message has no routing key",
	} {
		field, err := weir.ParseField(spec)
		testkit.Must(t, err)
		got, err := field(m)
		if err != nil {
			got = []byte(err.Error())
		}
		testkit.Equal(t, spec, string(got), want)
	}
	for _, spec := range []string{"", "id", "json:", "json:.", "json:$", "header:", "routing-key:x"} {
		if _, err := weir.ParseField(spec); err == nil {
			t.Errorf("%q was accepted", spec)
		}
	}
	if _, err := weir.JSONField("a.b")(&weir.Message{Value: []byte(`{"a":` + strings.Repeat("[", 20<<20))}); err == nil {
		t.Error("a key was found in endless nesting")
	}
}

func TestAJSONFieldSaysWhyABodyHasNone(t *testing.T) {
	for want, body := range map[string][]byte{
		"is a tombstone":         nil,
		"give --schema-registry": []byte("\x00\x00\x00\x00\x07\x08bolt"),
		"has no JSON field":      []byte("\x00\x00\x00\x00\x07{}"),
		"the body is not JSON":   []byte("\x00{\x00}\x00\n"),
	} {
		_, err := weir.JSONField("sku")(&weir.Message{Value: body})
		testkit.Contains(t, fmt.Sprint(err), want)
	}
}
