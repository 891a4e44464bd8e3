package handler_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/handler"
	"github.com/weir/weir/internal/verify/testkit"
)

// headers takes names and values in turn.
func headers(pairs ...string) (list []weir.Header) {
	for i := 0; i < len(pairs); i += 2 {
		list = append(list, weir.Header{Name: pairs[i], Value: []byte(pairs[i+1])})
	}
	return list
}

// A delivery is what the three kinds of handler get of one message.
type delivery struct {
	header http.Header
	body   []byte
	event  map[string]json.RawMessage
	env    string
}

func deliver(t *testing.T, m *weir.Message) (d delivery) {
	h, _ := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		d.header = r.Header
		d.body, _ = io.ReadAll(r.Body)
	})
	var events []map[string]json.RawMessage
	testkit.Must(t, h.HandleBatch(t.Context(), []*weir.Message{m, {}}))
	testkit.Must(t, json.Unmarshal(d.body, &events), h.Handle(t.Context(), m))
	command, out := shell(t, "env | grep ^WEIR_MESSAGE_")
	testkit.Must(t, command.Handle(t.Context(), m))
	d.event, d.env = events[0], out.String()
	return d
}

// attribute returns "" for one that the batch's event lacks.
func (d delivery) attribute(name string) (text string) {
	_ = json.Unmarshal(d.event[name], &text)
	return text
}

func TestOnlyARealCodingIsSentAsContentEncoding(t *testing.T) {
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, err := io.WriteString(w, "{}")
	testkit.Must(t, err, w.Close())
	for _, c := range []struct{ encoding, body, want string }{
		{"gzip", zipped.String(), "gzip"}, {" X-GZIP", zipped.String(), "gzip"},
		{"gzip:UTF-8", zipped.String(), "gzip"}, {"gzip, UTF-8", zipped.String(), "gzip"},
		{"deflate", "\x78\x9c\xab", "deflate"}, {"zstd", "\x28\xb5\x2f\xfd", "zstd"}, {"br", "\x8b\x00\x80{}\x03", "br"},
		{"utf-8", "{}", ""}, {"binary", "{}", ""}, {"identity", "{}", ""}, {"zip", "PK", ""},
		{"gzip", "{}", ""}, {"deflate", "{}", ""}, {"br", "{}", ""}, {"br", "", ""}, {"gzip\r\nA: b", zipped.String(), ""},
	} {
		said := headers("content-encoding", c.encoding)
		for _, m := range []*weir.Message{{Value: []byte(c.body), Properties: said}, {Value: []byte(c.body), Headers: said}} {
			d := deliver(t, m)
			testkit.Equal(t, "the header for "+c.encoding, d.header.Get("Content-Encoding"), c.want)
			testkit.Equal(t, "the attribute for "+c.encoding, d.attribute("weircontentencoding"), c.want)
			testkit.Equal(t, "the content type", d.header.Get("Content-Type"), "application/json")
			testkit.Equal(t, "the body", string(d.body), c.body)
			if c.want != "" && m.Properties == nil {
				testkit.Contains(t, d.env, "WEIR_MESSAGE_CONTENT_ENCODING="+c.want+"\n")
			}
		}
	}
}

func TestACharsetJoinsTheContentTypeOfText(t *testing.T) {
	for _, c := range [][3]string{
		{"text/plain", "ISO-8859-1", "text/plain; charset=iso-8859-1"},
		{"text/plain;charset=utf-8", "ISO-8859-1", "text/plain;charset=utf-8"},
		{"application/json", "UTF-16LE", "application/json; charset=utf-16le"},
		{"application/json", "US-ASCII", "application/json"},
		{"text/plain", "binary", "text/plain"},
	} {
		d := deliver(t, &weir.Message{Properties: headers("content-type", c[0], "content-encoding", c[1])})
		testkit.Equal(t, c[0]+" in "+c[1], d.header.Get("Content-Type"), c[2])
	}
}

func TestAProducersCloudEventKeepsItsAttributes(t *testing.T) {
	for _, prefix := range []string{"ce_", "CE_", "ce-", "cloudEvents_", "cloudEvents:"} {
		d := deliver(t, &weir.Message{ID: "broker-1", Key: []byte("k"), Value: []byte("{}"), Time: time.Unix(1, 0), Headers: headers(
			prefix+"id", "evt-7", prefix+"type", "shop.order.paid", prefix+"source", "/shop/größe 1", prefix+"time", "2026-03-01T14:00:00+01:00",
			prefix+"tenant", `"blue"`, prefix+"weirkey", "forged", prefix+"data", "forged", prefix+"data_base64", "forged",
			prefix+"specversion", "9", prefix+`x":1,"id`, "forged", prefix+"traceparent", "00-a", "traceparent", "00-b",
		)})
		for name, want := range map[string]string{
			"id": "evt-7", "type": "shop.order.paid", "source": "/shop/größe 1", "time": "2026-03-01T14:00:00+01:00", "tenant": `"blue"`, "specversion": "1.0",
		} {
			got, _ := url.PathUnescape(strings.Join(d.header.Values("ce-"+name), ","))
			testkit.Equal(t, "the header for "+prefix+name, got, want)
			testkit.Equal(t, "the attribute for "+prefix+name, d.attribute(name), want)
		}
		testkit.Equal(t, "the source as it is sent", d.header.Get("ce-source"), "/shop/gr%C3%B6%C3%9Fe%201")
		testkit.Equal(t, "the message's id", d.header.Get("Weir-Id")+" "+d.attribute("weirid"), "broker-1 broker-1")
		testkit.Equal(t, "weir's own attributes", d.attribute("weirkey")+string(d.event["data"])+d.attribute("data_base64")+d.attribute("traceparent"), "k{}00-b")
		testkit.Contains(t, d.env, "WEIR_MESSAGE_CE_ID=evt-7\n", `WEIR_MESSAGE_CE_TENANT="blue"`, "WEIR_MESSAGE_ID=broker-1\n")
	}

	d := deliver(t, &weir.Message{ID: "broker-1", Headers: headers("ce_id", "1", "ce_type", "t", "ce_source", "")})
	testkit.Equal(t, "an event without a source", d.header.Get("ce-id")+" "+d.attribute("type"), "broker-1 weir.message")
	d = deliver(t, &weir.Message{Time: time.Unix(1, 0), Headers: headers("ce_id", "1", "ce_type", "t", "ce_source", "s", "ce_time", "noon", "ce_datacontenttype", "text/csv")})
	testkit.Equal(t, "a time that is none", d.header.Get("ce-time"), "1970-01-01T00:00:01.000Z")
	testkit.Equal(t, "the type of the data", d.header.Get("Content-Type")+d.header.Get("ce-datacontenttype"), "text/csv")
	d = deliver(t, &weir.Message{ID: "broker-1", Headers: headers("content-type", "application/cloudevents+json; charset=utf-8")})
	testkit.Equal(t, "a structured event is not also a binary one", d.header.Get("ce-specversion")+d.header.Get("ce-id"), "broker-1")
	d = deliver(t, &weir.Message{Time: time.UnixMilli(-1 << 50)})
	testkit.Equal(t, "a time before the year 0", d.header.Get("ce-time"), "")
}

func TestHeadersThatServersDropAreAlsoSentTogether(t *testing.T) {
	d := deliver(t, &weir.Message{Headers: headers("tenant_id", "blue", "tenant-id", "red", "__TypeId__", "a.B", "x.y", "1&2 %")})
	const want = "__TypeId__=a.B&tenant_id=blue&x.y=1%262+%25"
	testkit.Equal(t, "Weir-Headers", d.header.Get("Weir-Headers"), want)
	testkit.Equal(t, "the header by itself", d.header.Get("Weir-Header-tenant_id"), "blue")
	testkit.Contains(t, d.env, "WEIR_MESSAGE_HEADERS="+want+"\n")
}

func TestABodyInARegistrysFramingArrivesAsItIs(t *testing.T) {
	for _, id := range []int{90, 91, 347} {
		body := append([]byte{0, 0, 0, byte(id >> 8), byte(id)}, `{"order":1}`...)
		d := deliver(t, &weir.Message{Value: body})
		var inBatch []byte
		testkit.Must(t, json.Unmarshal(d.event["data_base64"], &inBatch))
		testkit.Equal(t, fmt.Sprint("schema ", id), string(d.body)+string(inBatch), string(body)+string(body))
	}
}

func TestHeadersAreLeftOutOnlyWhenTheServiceRefusesThem(t *testing.T) {
	big := strings.Repeat("x", 21_000)
	many := headers("content-type", "text/csv; header=present")
	for i := range 300 {
		many = append(many, headers(fmt.Sprint("h", i), "")...)
	}
	small := headers("tenant_id", "blue")
	for name, c := range map[string]struct {
		m       weir.Message
		omitted string
	}{
		"a header":       {weir.Message{Headers: append(headers("stack_trace", big), small...)}, "Header-stack_trace"},
		"a key":          {weir.Message{Key: []byte(big), Headers: small}, "Key"},
		"an id":          {weir.Message{ID: big, Headers: small}, "Id"},
		"a property":     {weir.Message{Properties: headers("content-type", big), Headers: small}, "content-type"},
		"a name":         {weir.Message{Headers: append(headers(big, ""), small...)}, "Header-xxx"},
		"many of them":   {weir.Message{Headers: append(many, small...)}, "Header-h"},
		"escaped values": {weir.Message{Headers: append(headers("raw", strings.Repeat("\xff", 4000)), small...)}, "Header-raw"},
	} {
		testkit.Equal(t, name+", to a service that takes it", deliver(t, &c.m).header.Get("Weir-Omitted"), "")
		// A status of zero stands for a server that hangs up.
		for _, refusal := range []int{431, 400, 0} {
			var got http.Header
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				var head bytes.Buffer
				_ = r.Header.Write(&head)
				switch {
				case head.Len() < 8000 && len(r.Header) < 100:
					got = r.Header
				case refusal == 0:
					panic(http.ErrAbortHandler)
				default:
					w.WriteHeader(refusal)
				}
			}))
			var log testkit.Buffer
			h := newHTTP(t, handler.HTTPConfig{URL: server.URL, Logger: slog.New(slog.NewTextHandler(&log, nil))})
			testkit.Equal(t, fmt.Sprint(name, " after ", refusal), h.Handle(t.Context(), &c.m), nil)
			server.Close()
			testkit.Contains(t, got.Get("Weir-Omitted"), c.omitted)
			testkit.Contains(t, log.String(), "left out", c.omitted)
			if name == "many of them" {
				testkit.Equal(t, "the content type", got.Get("Content-Type"), "text/csv; header=present")
			} else {
				testkit.Equal(t, name+": the other header", got.Get("Weir-Headers"), "tenant_id=blue")
			}
		}
	}
}

func TestACommandRunsWithoutAHeaderThatDoesNotFit(t *testing.T) {
	var out, log testkit.Buffer
	h, err := handler.NewCommand(handler.CommandConfig{
		Args:   []string{"sh", "-c", `echo "$WEIR_MESSAGE_OMITTED $WEIR_MESSAGE_HEADER_TENANT $(cat)"`},
		Stdout: &out, Logger: slog.New(slog.NewTextHandler(&log, nil)),
	})
	testkit.Must(t, err)
	testkit.Must(t, h.Handle(t.Context(), &weir.Message{Value: []byte("body"), Headers: headers("blob", strings.Repeat("x", 4<<20), "tenant", "blue")}))
	testkit.Equal(t, "output", out.String(), "Header-blob blue body\n")
	testkit.Contains(t, log.String(), "left out", "Header-blob")
}
