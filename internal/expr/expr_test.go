package expr

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
)

func mustCompile(t testing.TB, text string) *Expr {
	t.Helper()
	e, err := Compile(text)
	testkit.Must(t, err)
	return e
}

// verdict returns "true", "false" or the error.
func verdict(e *Expr, m *broker.Message) string {
	matches, err := e.Match(m)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(matches)
}

func gzipped(t *testing.T, text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write([]byte(text))
	testkit.Must(t, err, w.Close())
	return out.String()
}

func TestWhatAnExpressionSees(t *testing.T) {
	const order = `{"type":"paid","total":54.5,"items":[{"sku":"A","n":2},{"sku":"B","n":1}],"gift":false,"note":null,"a-b":1}`
	nested := func(depth int) string {
		return `{"a":1,"b":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + "}"
	}
	list := func(n int) string { return `{"a":1,"l":[` + strings.Repeat("1,", n-1) + "1]}" }
	for _, c := range []struct{ text, body, want string }{
		{`body.type == "paid" && body.total > 50 && !body.gift && body.note == null`, order, "true"},
		{`body.items.exists(i, i.sku == "B" && i.n == 1) && body["a-b"] == 1`, order, "true"},
		{`body.type.upperAscii() in ["PAID", "SHIPPED"] && body.type.matches("^p")`, order, "true"},
		{`size(body) == 6 && "gift" in body && body.all(name, name != "x")`, order, "true"},
		{`body.items.exists(body, .body.type == "paid" && body.sku == "A")`, order, "true"},
		{`body.type == "shipped"`, order, "false"},
		{`body.kind == "paid"`, order, "no such key: kind"},
		{`has(body.kind) && body.kind == "paid"`, order, "false"},
		{`body.?kind.orValue("none") == "none" && body.?type.orValue("") == "paid"`, order, "true"},
		{`body.gift`, order, "false"},
		{`body.?urgent.orValue(true)`, order, "true"},
		{`body.type`, order, "is of the type string, and must be true or false"},
		{`body.note`, order, "is of the type null_type"},
		{`body.type > 5`, order, "does not take these types"},
		{`body.a == 2`, `{"a":1,"\u0061":2}`, "true"},
		{`body[1] == "b"`, ` ["a","b"]`, "true"},
		{`body == 7`, "7\r\n", "true"},

		{`key == "cart-81" && topic == "orders"`, "", "true"},
		{`headers["event-type"] == "last" && headers["Event-Type"] == "last" && "EVENT-TYPE" in headers`, "", "true"},
		{`headers.region == "eu" && size(headers) == 2 && !has(headers.zone)`, "", "true"},
		{`headers["zone"] == "a"`, "", "no such key: zone"},
		{`headers[?"zone"].orValue("") == ""`, "", "true"},

		{`body.id == 9007199254740993`, `{"id":9007199254740993}`, "true"},
		{`body.id == 9007199254740993`, `{"id":9007199254740992}`, "false"},
		{`body.id in [9007199254740993, 1]`, `{"id":9007199254740992}`, "false"},
		{`body.id == 18446744073709551615u && body.id > 5`, `{"id":18446744073709551615}`, "true"},
		{`body.id > 5`, `{"id":18446744073709551616}`, "body.id is of the type integer of more than 64 bits"},
		{`body.o == {"id": 1} || body.o.id == 0 || body.o.id == body.next`, `{"o":{"id":18446744073709551616},"next":18446744073709551617}`, "false"},
		{`body.a == body.b`, `{"a":18446744073709551616,"b":18446744073709551616}`, "true"},
		{`body.o.a == 1`, `{"o":{"id":18446744073709551616,"a":1}}`, "true"},
		{`body.n == 7 && body.n in [7] && body.m == 7.0 && body.m in [7.0] && body.m % 2 == 1`, `{"n":7.0,"m":7}`, "true"},

		{`body == null`, "", "true"},
		{`body != null && body.type == "paid"`, "", "false"},
		{`body != null && body.type == "paid"`, order, "true"},
		{`has(body.type)`, "", "false"},
		{`body.type == "paid"`, "", "the body is empty or null, so body.type cannot be read"},

		{`body.type == "paid"`, `type=paid`, "the body is not JSON"},
		{`body.type == "paid"`, `{"type":"paid"`, "the body is not JSON"},
		{`has(body.type)`, `<paid/>`, "the body is not JSON"},
		{`body != null`, `<paid/>`, "the body is not JSON"},
		{`topic == "orders"`, `<paid/>`, "true"},
		{`body.type == "paid" || topic == "orders"`, `<paid/>`, "true"},
		{`body.type == "paid"`, "\uFEFF" + order, "true"},
		{`body.type == "paid"`, gzipped(t, order), "true"},

		{`body.a == 1`, nested(MaxBodyNesting), "true"},
		{`body.a == 1`, nested(MaxBodyNesting + 1), "nested more than 100 deep"},
		{`body.a == 1`, strings.Repeat("[", 1<<22), "nested more than 100 deep"},
		{`body.a == 1`, `{"a":1,"b":"\"` + strings.Repeat("[", 500) + `"}`, "true"},
		{`body.a == 1`, list(MaxBodyValues), "true"},
		{`size(body.l) > 1`, list(MaxBodyValues), "more than 100000 values"},
		{`body.l.all(a, body.l.all(b, a == b))`, list(2000), "more than 1000000 steps"},
		{`body.l.all(a, !(2 in body.l))`, list(2000), "more than 1000000 steps"},
		{`body.l.all(a, [body.l] == [body.l])`, list(2000), "more than 1000000 steps"},
		{`body.l.all(a, size(body.s) > 1)`, `{"s":"` + strings.Repeat("x", 10_000) + `",` + list(2000)[1:], "more than 1000000 steps"},
		{`body.l.all(a, body.s + body.s != "")`, `{"s":"` + strings.Repeat("x", 10_000) + `",` + list(2000)[1:], "more than 1000000 steps"},
	} {
		m := &broker.Message{Topic: "orders", Key: []byte("cart-81"), Value: []byte(c.body), Headers: []broker.Header{
			{Name: "event-type", Value: []byte("first")}, {Name: "region", Value: []byte("eu")}, {Name: "event-type", Value: []byte("last")},
		}}
		if got := verdict(mustCompile(t, c.text), m); !strings.Contains(got, c.want) {
			t.Errorf("%s of %.60q: got %q, want %q", c.text, c.body, got, c.want)
		}
	}
}

func TestAMistakeIsPointedAt(t *testing.T) {
	for text, want := range map[string]string{
		`body.type = "paid"`:                 "line 1, column 11 of the expression: Syntax error",
		"key == 'a' &&\r\n\tbdy.type == 'é'": "line 2, column 2 of the expression: undeclared reference to 'bdy' (did you mean 'body'?); an expression has",
		`key == "é" && topic == paid`:        "\n  | key == \"é\" && topic == paid\n  |                        ^",
		`key == 7`:                           "column 5 of the expression: found no matching overload",
		`key + "a"`:                          "column 5 of the expression: the result is of the type string",
		`key.matches("(")`:                   "column 13 of the expression: invalid matches argument",
		" \n":                                "is empty",

		strings.Repeat("(", 200) + "true" + strings.Repeat(")", 200): "nested more than 100 deep",
		"key == '" + strings.Repeat("x", MaxLength) + "'":            "an expression may have 10000",
	} {
		_, err := Compile(text)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", text, err, want)
		}
	}
}

func TestAnOperatorOfAnotherLanguageGetsAHint(t *testing.T) {
	for text, want := range map[string]string{
		`body.coupon = "X"`:            "; to compare, write ==",
		"key == 'é' &&\r\n body.a=1":   "; to compare, write ==",
		`body.a == 1 and body.b == 2`:  `; for "and", write &&`,
		`(body.a AND body.b)`:          `; for "and", write &&`,
		`body.a == 1 or (body.b == 2)`: `; for "or", write ||`,
		`not body.gift`:                `; for "not", write !`,
		`body.a && not(body.gift)`:     `; for "not", write !`,
		`body.a not in [1]`:            `; for "not", write !`,
		`body.a => 1`:                  "",
		`key == 1`:                     "",
		`key == "a and b = c" order`:   "",
		`body.not body.a`:              "",
	} {
		_, err := Compile(text)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), " write ") != (want != "") {
			t.Errorf("%s: got %v, want the hint %q", text, err, want)
		}
	}
}

func TestTheBodyIsReadOnlyWhenItIsReached(t *testing.T) {
	for text, want := range map[string]bool{`topic == "a"`: false, `topic == "b" && body.a == 1`: false, `topic == "a" && body.a == 1`: true} {
		e := mustCompile(t, text)
		v := &variables{message: &broker.Message{Topic: "a", Value: []byte(`{"a":1}`)}, reads: &e.reads}
		_, err := e.eval(v)
		testkit.Must(t, err)
		testkit.Equal(t, text, v.body != nil, want)
	}
}

func TestNeighbouringIntegersAreToldApart(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		n := min(int64(random.Uint64()), math.MaxInt64-1)
		e := mustCompile(t, fmt.Sprintf("body.same == %d && body.next != %[1]d && body.next > %[1]d && body.same < body.next", n))
		body := fmt.Appendf(nil, `{"same":%d,"next":%d}`, n, n+1)
		testkit.Equal(t, string(body), verdict(e, &broker.Message{Value: body}), "true")
	}
}

// randomJSON returns a value whose objects have some of the fields a, b and c.
func randomJSON(random *rand.Rand, depth int) json.RawMessage {
	scalars := []string{`1`, `2.5`, `"a"`, `true`, `null`}
	switch kind := random.IntN(4); {
	case depth == 0 || kind == 0:
		return json.RawMessage(scalars[random.IntN(len(scalars))])
	case kind == 1:
		return fmt.Appendf(nil, "[%s, %s]", randomJSON(random, depth-1), randomJSON(random, depth-1))
	}
	var fields []string
	for _, name := range []string{"a", "b", "c"} {
		if random.IntN(3) > 0 {
			fields = append(fields, fmt.Sprintf("%q: %s", name, randomJSON(random, depth-1)))
		}
	}
	return json.RawMessage("{" + strings.Join(fields, ",") + "}")
}

func TestLeavingOutUnnamedFieldsChangesNoVerdict(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, text := range []string{
		`body.a == 1`, `body["b"].a == "a"`, `has(body.c)`, `body.?a.?b.hasValue()`, `body[?"c"].hasValue()`, `body != null`, `null == body`,
		`size(body) == 2`, `"b" in body`, `body == {"a": 1}`, `body[body.a] == 1`, `body[key] == 1`, `[body].exists(x, x.b == 1)`,
		`(key == "b" ? body : {}).c == 1`, `body.exists(k, k == "c")`, `body.a == body.b`, `body[0] == 1`, `{"a": 1}[body] == 1`,
	} {
		e := mustCompile(t, text)
		whole := &Expr{checked: e.checked, program: e.program, reads: *wholeValue}
		for range 300 {
			m := &broker.Message{Key: []byte("b"), Value: randomJSON(random, 2)}
			got, err := e.Match(m)
			want, wantErr := whole.Match(m)
			if got != want || (err == nil) != (wantErr == nil) {
				t.Fatalf("%s of %s: got %v, %v; with the whole body %v, %v", text, m.Value, got, err, want, wantErr)
			}
		}
	}
}

func BenchmarkMatch(b *testing.B) {
	e := mustCompile(b, `body.status == "paid" && body.total > 50`)
	m := &broker.Message{Value: []byte(`{"id":9007199254740993,"status":"paid","total":54.48,"items":[{"sku":"A-1001","quantity":2}],"note":"` + strings.Repeat("x", 150) + `"}`)}
	b.ReportAllocs()
	for b.Loop() {
		if matches, err := e.Match(m); !matches {
			b.Fatal(err)
		}
	}
}

// BenchmarkCompare has no body to read, so it shows the cost of the comparisons.
func BenchmarkCompare(b *testing.B) {
	e := mustCompile(b, `topic == "orders" && key != "a" && !(key in ["b", "c", "d"])`)
	m := &broker.Message{Topic: "orders", Key: []byte("cart-81")}
	b.ReportAllocs()
	for b.Loop() {
		if matches, err := e.Match(m); !matches {
			b.Fatal(err)
		}
	}
}
