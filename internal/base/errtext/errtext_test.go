package errtext

import (
	"encoding/json"
	"strings"
	"testing"
)

const python = `Traceback (most recent call last):
  File "/app/bill.py", line 12, in <module>
    charge(order)
  File "/app/bill.py", line 8, in charge
    return order["sku"]
           ~~~~~^^^^^^^
KeyError: 'sku'
`

// traces maps what a program has printed to the line that names its error.
var traces = map[string]string{
	python:                                   "KeyError: 'sku'",
	"starting\n" + python + "shutting down":  "KeyError: 'sku'",
	strings.ReplaceAll(python, "\n", "\r\n"): "KeyError: 'sku'",
	python[60:]:                              "KeyError: 'sku'",
	python + "\nDuring handling of the above exception, another exception occurred:\n\n" +
		strings.Replace(python, "KeyError: 'sku'", "shop.OutOfStock: no lamp\nDETAIL: none left", 1): "shop.OutOfStock: no lamp",
	"  + Exception Group Traceback (most recent call last):\n  |   File \"a.py\", line 3, in f\n  | ExceptionGroup: tasks (1 sub-exception)\n  +-+---- 1 ----\n" +
		"    | Traceback (most recent call last):\n    |   File \"a.py\", line 1, in g\n    | TimeoutError\n    +--------": "TimeoutError",
	"  |   File \"a.py\", line 3, in f\n  | ExceptionGroup: tasks (1 sub-exception)\n  +-+---- 1 ----\n    | OSError: slow\n    +--------": "OSError: slow",

	"Exception in thread \"main\" java.lang.IllegalStateException: closed\n\tat shop.Bill.main(Bill.java:5)": "java.lang.IllegalStateException: closed",
	"INFO started\nshop.OutOfStock: no lamp\n\tat shop.Bill.run(Bill.java:5) ~[app.jar:1]":                   "shop.OutOfStock: no lamp",
	"java.lang.RuntimeException: failed\n\tat a.B.c(B.java:5)\n\tSuppressed: java.io.IOException: close\n\t\tat a.B.d(B.java:9)\n" +
		"Caused by: java.sql.SQLException: deadlock\n  Detail: two waited\n\t... 1 more": "java.sql.SQLException: deadlock",

	"/app/bill.js:3\n  order.sku.trim()\n            ^\n\nTypeError: Cannot read properties of undefined (reading 'trim')\n" +
		"    at charge (/app/bill.js:3:13)\n    at node:internal/main:28:49\n\nNode.js v22.1.0": "TypeError: Cannot read properties of undefined (reading 'trim')",
	"TypeError: fetch failed\n    at async f (/a.js:1:1) {\n  [cause]: Error: connect ECONNREFUSED\n      at g (node:net:1:2) {\n    code: 'ECONNREFUSED'\n  }\n}": "Error: connect ECONNREFUSED",
	"<!DOCTYPE html>\n<body>\n<pre>RangeError: &#39;n&#39; is bad<br> &nbsp; &nbsp;at /app/a.js:4:9</pre>\n</body>":                                                "RangeError: 'n' is bad",

	"starting\npanic: runtime error: index out of range [5] with length 3\n\ngoroutine 1 [running]:\nmain.main()\n\t/app/main.go:8 +0x1d\nexit status 2": "panic: runtime error: index out of range [5] with length 3",
	"starting\nfatal error: concurrent map writes\n\ngoroutine 7 [running]:\nmain.f()":                                                                   "fatal error: concurrent map writes",
}

func TestAnErrorIsNamedByItsException(t *testing.T) {
	for trace, exception := range traces {
		inJSON, _ := json.Marshal(map[string]string{"error": trace, "path": "/orders"})
		outputs := []string{trace}
		if !strings.Contains(trace, "<pre>") {
			outputs = append(outputs, string(inJSON))
		}
		for _, output := range outputs {
			for _, intro := range []string{"", "HTTP 500: ", "exit status 1: ", "skipped by command, after: the worker answered failed: "} {
				text, want := intro+output, intro+exception
				if got := Line(text); got != want {
					t.Errorf("%q is named %q, not %q", text, got, want)
				}
				if !Matches(text, "", want) || !Matches(text, "", Pattern(text, "")) {
					t.Errorf("%q is not found by what a listing shows", text)
				}
				led := Lead(text)
				for end := len(want); end <= len(led); end++ {
					if got := Line(led[:end]); got != want || Lead(led) != led {
						t.Fatalf("cut to %q, it is named %q, not %q", led[:end], got, want)
					}
				}
			}
		}
	}
}

func TestAnErrorWithNoTraceIsNamedByItsStart(t *testing.T) {
	for text, want := range map[string]string{
		"":                               "",
		"declined\r\nError: see above":   "declined",
		"syntax error\n  at character 5": "syntax error",
		`no file C:\new`:                 `no file C:\new`,
		"HTTP 422: {\n  \"error\": \"no sku\"\n}": `HTTP 422: { "error": "no sku" }`,
	} {
		if got := Line(text); got != want || Lead(text) != text {
			t.Errorf("%q is named %q, not %q", text, got, want)
		}
	}
}

func TestPatternsKeepWordsAndDropIDs(t *testing.T) {
	for _, c := range []struct{ text, key, want string }{
		{"HTTP 422: 订单123的库存不足", "", "HTTP 422: 订单#的库存不足"},
		{"HTTP 422: 用户A45的余额不足５元", "", "HTTP 422: 用户#的余额不足#元"},
		{`HTTP 422: {"detail": "\u4f18\u60e0\u52387 \ud83d\ude00"}`, "", `HTTP 422: {"detail": "优惠券# 😀"}`},
		{`\u001b \u202e \ud83d \\u4f18`, "", `\# \# \# \\#`},
		{"客户张三不存在", "张三", "客户#不存在"},
		{"ユーザー42が見つかりません", "", "ユーザー#が見つかりません"},
		{"주문7을 찾을 수 없음", "", "주문#을 찾을 수 없음"},
		{"ไม่พบคำสั่งซื้อ12", "", "ไม่พบคำสั่งซื้อ#"},
		{strings.Repeat("错", 100) + "甲", "", strings.Repeat("错", 100) + "甲"},
		{"ann and anna have no cart-81", "ann", "# and anna have no #"},
		{"no order 550e8400-face-dead-a716-446655440000", "", "no order #"},
		{"card_expired_402 on billing-api-7d9f8-xkqzp", "", "card_expired_# on billing-api-#"},
		{"exit status 1: psycopg2.errors.UniqueViolation: row 7", "", "exit status 1: psycopg2.errors.UniqueViolation: row #"},
		{"S3Error: no a1b2 (SQLSTATE 23505)", "", "S3Error: no # (SQLSTATE 23505)"},
		{"HTTP 500: " + python, "", "HTTP 500: KeyError: 'sku'"},
	} {
		if got := Pattern(c.text, c.key); got != c.want {
			t.Errorf("%q has the pattern %q, not %q", c.text, got, c.want)
		}
	}
}

func TestAnErrorInEscapedJSONIsReadAndFoundAsText(t *testing.T) {
	const text = "HTTP 422: {\"code\": 7,\n\"detail\": \"\\u4f18\\u60e0\\u5238\"}"
	if !strings.Contains(Lead(text), "优惠券") || !Matches(text, "", "优惠券") {
		t.Errorf("it is shown as %q, or is not found", Lead(text))
	}
}
