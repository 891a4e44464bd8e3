package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/outbox"
	"github.com/weir/weir/store"
)

// newOutbox returns the URL of an outbox that has these rows of topic, key and body.
func newOutbox(t *testing.T, rows string) string {
	url := "sqlite://" + filepath.Join(t.TempDir(), "shop.db")
	db, err := store.OpenSQL(url)
	testkit.Must(t, err)
	testkit.Must(t, outbox.Prepare(t.Context(), db))
	_, err = db.Exec(t.Context(), "INSERT INTO weir_outbox (topic, msg_key, body) VALUES "+rows)
	testkit.Must(t, err, db.Pool.Close())
	return url
}

// awaitOutput repeats a command until its output has some text.
func awaitOutput(t *testing.T, args, text string) (output string) {
	t.Helper()
	testkit.Wait(t, text, func() bool {
		_, output = call(t.Context(), "", args)
		return strings.Contains(output, text)
	})
	return output
}

// awaitMetricLine waits until the admin pages that a log names have a line that matches.
func awaitMetricLine(t *testing.T, log *testkit.Buffer, line string) {
	t.Helper()
	testkit.Wait(t, line, func() bool {
		address := regexp.MustCompile(`address=(\S+)\n`).FindStringSubmatch(log.String())
		if address == nil {
			return false
		}
		resp, err := http.Get("http://" + address[1] + "/metrics")
		testkit.Must(t, err)
		page, err := io.ReadAll(resp.Body)
		testkit.Must(t, err, resp.Body.Close())
		return regexp.MustCompile("(?m)^" + line + "$").Match(page)
	})
}

func TestRelayAndItsStatus(t *testing.T) {
	t.Parallel()
	brokerURL, remaining := startBroker(t)
	call(t.Context(), "", "publish --create --partitions 1 --topic receipts --broker "+brokerURL)
	url := newOutbox(t, `('receipts', 'a', '1'), ('no topic', 'b'||char(27), '2'), ('receipts', 'b'||char(27), '3'), ('receipts', 'a', '4')`)

	_, output := call(t.Context(), "", "status --outbox "+url)
	testkit.Contains(t, output, "STUCK: no relay is alive, and the outbox has 4 events")
	log, stop := background(t, nil, "relay", "--outbox", url, "--metrics-only", "--admin", "127.0.0.1:0")
	awaitMetricLine(t, log, `weir_outbox_backlog_events\S+ 4`)
	awaitMetricLine(t, log, `weir_outbox_has_relay\S+ 0`)
	testkit.Equal(t, "the exit code", stop(), 0)

	file := writeFile(t, fmt.Sprintf("outbox: %s\nbroker: %s\nadmin: 127.0.0.1:0\n", url, brokerURL))
	log, stop = background(t, nil, "relay", "-c", file)
	testkit.Contains(t, awaitOutput(t, "status -c "+file, "DEGRADED"), "holds 1 key, first at seq 2: its topic is not valid", "base64:Yhs=")
	awaitMetricLine(t, log, `weir_relay_published_total\S+ 2`)
	testkit.Equal(t, "the exit code", stop(), 0)
	testkit.Equal(t, "what is published", remaining("receipts"), "a=1;a=4;")

	var got status.OutboxStatus
	_, output = call(t.Context(), "", "status --json --outbox "+url)
	testkit.Must(t, json.Unmarshal([]byte(output), &got))
	o := got.Outbox
	testkit.Equal(t, "the status", fmt.Sprint(got.Cause, " ", o.Backlog, o.HeldEvents, o.HeldKeys, o.Held[0].Seq, o.Age > 0), "no-relay 2 2 1 2 true")
}

func TestRelayInsideRun(t *testing.T) {
	t.Parallel()
	own, _ := startBroker(t)
	other, remaining := startBroker(t)
	call(t.Context(), "", "publish --create --topic orders --broker "+own)
	call(t.Context(), "", "publish --create --partitions 1 --topic receipts --broker "+other)
	url := newOutbox(t, `('receipts', 'a', '1'), ('no topic', 'b', '2')`)
	group := "--broker " + own + " --topic orders --group billing --outbox " + url
	log, stop := background(t, nil, strings.Fields("run "+group+" --outbox-broker "+other+" --admin 127.0.0.1:0 -- true")...)
	awaitMetricLine(t, log, `weir_relay_published_total\S+ 1`)
	testkit.Contains(t, awaitOutput(t, "status --json "+group, `"cause":"outbox-held","summary"`), `"group":"billing"`, `"held_keys":1`)
	testkit.Equal(t, "the exit code", stop(), 0)
	testkit.Equal(t, "what is published", remaining("receipts"), "a=1;")
}

func TestWrongUsageOfTheOutbox(t *testing.T) {
	const db, broker = " --outbox postgres://u:hunter2@127.0.0.1:1/shop", " --broker kafka://127.0.0.1:1"
	for args, want := range map[string]string{
		"relay" + broker: "--outbox is missing",
		"relay" + db:     "--broker is missing",
		"relay --outbox redis://u:hunter2@127.0.0.1:1" + broker:                            "--outbox: the URL must start with postgres://",
		"relay --metrics-only" + db:                                                        "needs --admin",
		"relay --outbox-broker 127.0.0.1:1" + db:                                           "--outbox-broker must start with kafka://",
		"run --topic t --group g --outbox-broker amqp://127.0.0.1:1" + broker + " -- true": "--outbox-broker needs --outbox",
	} {
		code, output := call(ended(), "", args)
		testkit.Equal(t, args, code, exitUsage)
		testkit.Contains(t, output, want)
		testkit.Equal(t, "it shows the password", strings.Contains(output, "hunter2"), false)
	}
}
