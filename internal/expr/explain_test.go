package expr

import (
	"strings"
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
)

// decoded is an order as it is decoded from Avro.
var decoded = &broker.Message{Key: []byte("secret"), Value: []byte(`{"total":"30.00","placed":"2026-03-01T14:00:00Z","coupon":null,"after":null,
	"n":4711,"name":"secret(","ids":[1,2],"customer":{"id":7},"items":[{"sku":null},{"sku":"secret"}]}`)}

func TestAnErrorNamesThePartThatFailsAndNoValue(t *testing.T) {
	const (
		badTypes  = ": the operation does not take these types; "
		badValues = ": the operation does not take these values; "
	)
	for text, want := range map[string]string{
		`body.n > 1 && body.total > 50`: `body.total > 50` + badTypes + `body.total is of the type string; 50 is of the type int`,
		`body.placed > timestamp("2026-01-01T00:00:00Z")`: `body.placed > timestamp("2026-01-01T00:00:00Z")` + badTypes +
			`body.placed is of the type string; timestamp("2026-01-01T00:00:00Z") is of the type Timestamp`,
		`body.coupon.startsWith("X")`:                  `body.coupon.startsWith("X")` + badTypes + `body.coupon is null; "X" is of the type string`,
		`body.coupon.matches("X")`:                     `body.coupon.matches("X")` + badTypes + `body.coupon is null; "X" is of the type string`,
		`(body.total > 1 || true) && size(body.n) > 1`: `size(body.n)` + badTypes + `body.n is of the type int`,
		`body.items.exists(i, i.sku.endsWith("X"))`:    `i.sku.endsWith("X")` + badTypes + `i.sku is null; "X" is of the type string`,
		`body.total == 30`:                             `body.total == 30: a string cannot be compared with a number; body.total is of the type string; 30 is of the type int`,
		`body.total in [30]`:                           `body.total in [30]: a string cannot be compared with a number; body.total is of the type string; [30] is of the type list`,

		`body.after.name == "a"`:          `body.after is null, so body.after.name cannot be read`,
		`body["after"]["a"].b == 1`:       `body["after"] is null, so body["after"]["a"] cannot be read`,
		`body.items.all(i, i.sku.a == 1)`: `i.sku is null, so i.sku.a cannot be read`,
		`body.total.units == 1`:           `body.total is of the type string, so body.total.units cannot be read`,
		`body.customer.name.first == "a"`: `no such key: name, in body.customer`,
		`body.items.map(i, i)[0].a == 1`:  `no such key: a, in body.items.map(i, i)[0]`,
		`body.after.exists(i, i == 1)`:    `body.after is null, and must be a list or a map`,
		`body.coupon && true`:             `body.coupon is null, and must be true or false`,
		`body.ids.exists(i, i)`:           `i is of the type int, and must be true or false`,
		`body.name ? true : false`:        `body.name is of the type string, and must be true or false`,

		// CEL's own errors would quote the message.
		`timestamp(body.name) > timestamp(0)`: `timestamp(body.name)` + badValues + `body.name is of the type string`,
		`key.matches(body.name)`:              `the expression cannot be evaluated on this message`,
		`key.charAt(body.n) == "a"`:           `key.charAt(body.n)` + badValues + `key is of the type string; body.n is of the type int`,
		`body.customer[key] == 1`:             `body.customer[key]: body.customer is of the type map, and has no such key or index`,
		`body.ids[body.n] == 1`:               `body.ids[body.n]: body.ids is of the type list, and has no such key or index`,
		`body.n / 0 == 1`:                     `body.n / 0: division by zero; body.n is of the type int; 0 is of the type int`,
	} {
		testkit.Equal(t, text, verdict(mustCompile(t, text), decoded), want)
	}
}

// TestAnyFailingPartIsFound puts each kind of value into each kind of place.
func TestAnyFailingPartIsFound(t *testing.T) {
	values := []string{`body.name`, `body.n`, `body.after`, `body.ids`, `body.customer`, `body.none`, `body.?name.value()`, `dyn(body.?none.value())`, `(body.n > 1 ? body.name : body.n)`}
	places := []string{
		`A[B]`, `A[?B].value()`, `A.?a[B].value()`, `has(A[B].c)`, `A in B`, `A + B`, `-A`, `!A`, `(A ? A : B).c`, `(true ? A : B).c.d`, `{A: B}[B]`, `{?"a": A}`, `[?A]`,
		`A.map(x, x[B])`, `A.filter(x, B)`, `A.exists_one(x, B)`, `A.?a.optMap(x, x + B)`, `A.join(B)`, `A.substring(B)`, `duration(A)`, `timestamp(0).getHours(A)`, `A.format([B])`,
	}
	for _, place := range places {
		for _, a := range values {
			for _, b := range values {
				text := "dyn(" + strings.NewReplacer("A", a, "B", b).Replace(place) + ") == null"
				got := verdict(mustCompile(t, text), decoded)
				for _, unwanted := range []string{"secret", "4711", "the expression", "@"} {
					if strings.Contains(got, unwanted) {
						t.Errorf("%s: got %q", text, got)
					}
				}
			}
		}
	}
}

func TestAStringIsNotComparedWithANumber(t *testing.T) {
	for want, texts := range map[string][]string{
		errStringAndNumber.Error(): {
			`body.total != 30`, `30.0 == body.total`, `body.total == 30u`, `body.n == "4711"`, `body.n == key`, `body.n == body.total`, `body.?total.orValue(0) == 30`,
			`body.total in [30, 40]`, `!(body.n in ["a"])`, `body.total in [30, null]`, `body.total in [body.n]`, `"1" in body.ids`, `body.ids.exists(i, i == "1")`,
		},
		"true":  {`double(body.total) == 30.0`, `body.coupon != "X"`, `body.total != null`, `body.n in [4711, "4711"]`, `2 in body.ids`, `body.total == 30 || true`},
		"false": {`body.coupon == "X"`, `body.coupon == 1`, `body.n == null`, `body.coupon in [1]`, `body.total in [7, "7"]`, `body.total in []`, `body.total in [null]`, `3 in body.ids`},
	} {
		for _, text := range texts {
			if got := verdict(mustCompile(t, text), decoded); !strings.Contains(got, want) {
				t.Errorf("%s: got %q, want %q", text, got, want)
			}
		}
	}
}

func TestTheGuidesRecipesForNull(t *testing.T) {
	const (
		field  = `has(body.coupon) && body.coupon != null && body.coupon.startsWith("X")`
		record = `body.?after.?name.orValue("") == "a"`
	)
	for body, want := range map[string]string{
		`{"coupon":"X1","after":{"name":"a"}}`:  "true",
		`{"coupon":"Y1","after":{"name":null}}`: "false",
		`{"coupon":null,"after":null}`:          "false",
		`{}`:                                    "false",
		``:                                      "false",
	} {
		for _, text := range []string{field, record} {
			testkit.Equal(t, text+" of "+body, verdict(mustCompile(t, text), &broker.Message{Value: []byte(body)}), want)
		}
	}
}
