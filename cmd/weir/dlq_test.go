package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/internal/verify/embedded"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestDeadLettersArePickedByWhatIsShown(t *testing.T) {
	server, err := embedded.Start()
	testkit.Must(t, err)
	defer server.Close()
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reply, _ := io.ReadAll(r.Body)
		http.Error(w, string(reply), http.StatusUnprocessableEntity)
	}))
	defer service.Close()
	// Its app-version is the members', and no filter of dead letters.
	file := " -c " + writeFile(t, "broker: "+server.URL+"\ntopic: t\ngroup: billing\napp-version: '1.4'\nhttp: "+service.URL)
	weir := func(args string, wantCode int, want ...string) string {
		t.Helper()
		code, text := call(t.Context(), "", args)
		testkit.Equal(t, args, code, wantCode)
		testkit.Contains(t, text, want...)
		return text
	}
	awaitListed := func(part string) {
		testkit.Wait(t, part, func() bool { return strings.Contains(weir("dlq list"+file, 0), part) })
	}
	weir("dlq list"+file, 0, "0 dead letters", "which a member creates")
	weir("dlq list --json --group billing --broker "+server.URL, 0, `"count":0`, "knows no group")

	const uuid = "\x55\x0e\x84\x00\xe2\x9b\x41\xd4\xa7\x16\x44\x66\x55\x44\x00\x00"
	b, err := kafka.Open(server.URL)
	testkit.Must(t, err)
	defer func() { _ = b.Close() }()
	testkit.Must(t, b.Ensure(t.Context(), broker.Destination{Name: "t"}))
	testkit.Must(t, b.Publish(t.Context(), "t", []broker.Message{
		{Key: []byte(uuid), Value: []byte("Traceback (most recent call last):\n  File \"a.py\", line 1\nKeyError: 'sku'")},
		{Key: []byte{128}, Value: []byte("订单12的库存不足"), Headers: []broker.Header{{Name: "trace", Value: []byte{255}}}},
		{Key: []byte(strings.Repeat("long", 100)), Value: []byte("用户34的余额不足")},
	}))
	weir("peek"+file, 0, "base64:gA==", "base64:/w==")
	log, stop := background(t, nil, strings.Fields("run --app-version 1.5"+file)...)
	defer stop()
	awaitListed("3 dead letters")
	testkit.Wait(t, "the key in the log", func() bool { return log.Has("base64:gA==") })
	weir("dlq list --group biling --broker "+server.URL, 1, `did you mean "billing"`)

	listed := weir("dlq list"+file, 0, "By version: 3 from 1.5", "VERSION", "HTTP 422: KeyError: 'sku'", "订单#的库存不足", "用户#的余额不足")
	keys := regexp.MustCompile(`(base64:|long)\S+`).FindAllString(listed, -1)
	testkit.Equal(t, "the keys that are listed", len(keys), 3)
	for _, key := range keys {
		weir("dlq list --key "+key+file, 0, "1 dead letter ", key)
	}
	weir("dlq list --key-part 550e8400-e29b"+file, 0, "1 dead letter ", "KeyError")
	weir("dlq list --app-version 1.4"+file, 0, "0 dead letters")
	after := regexp.MustCompile(`--after \S+`).FindString(weir("dlq list --limit 2"+file, 0, "--after"))
	testkit.Equal(t, "the rows of the last page", strings.Count(weir("dlq list "+after+file, 0), " 1.5 "), 1)

	weir("dlq replay --yes --app-version 1.5 --error 订单#的库存不足"+file, 0, "replayed 1 dead letter")
	awaitListed("failed again: 1.")
	weir("dlq list --replayed"+file, 0, "1 dead letter ", "base64:gA==")
}
