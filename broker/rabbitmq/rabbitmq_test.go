package rabbitmq

import (
	"bytes"
	"encoding/binary"
	"strings"
	"testing"
)

// The rig has the tests on a real server.

func TestOpenRefusesBadURLs(t *testing.T) {
	for url, want := range map[string]string{
		"rabbitmq://host":                      "amqp:// or amqps://",
		"amqp://u:hunter2@":                    "lacks a host",
		"amqp://u:hunter2?x@host":              "percent-encoded",
		"amqp://u:hunter2@host?cacertfile=a":   "need amqps://",
		"amqp://u:hunter2@host?heartbeat=0":    "at least 1",
		"amqp://host?auth_mechanism=kerberos":  "plain or external",
		"amqps://u:hunter2@host?cacertfil=a.p": `did you mean "cacertfile"`,
	} {
		_, err := Open(url)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q and no password", url, err, want)
		}
	}
	for url, vhost := range map[string]string{"amqp://h": "/", "amqp://h/": "/", "amqp://h/%2F": "/", "AMQP://a,b:1/shop": "shop"} {
		if b, err := Open(url); err != nil || b.vhost != vhost {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func frameOf(table string) []byte {
	payload := append(make([]byte, flagsAt), 0xb0, 0, 1, 't') // a content type, headers and a delivery mode
	payload = append(binary.BigEndian.AppendUint32(payload, uint32(len(table))), table+"\x02"...)
	return append(append(binary.BigEndian.AppendUint32([]byte{contentHeader, 0, 1}, uint32(len(payload))), payload...), 0xce)
}

func TestMendFrame(t *testing.T) {
	const small = "\x01aS\x00\x00\x00\x02hi"
	large := "\x01bS\x00\x00\x01\x00" + strings.Repeat("x", 256)
	for name, c := range map[string]struct{ table, want string }{
		"plain headers pass":          {small, small},
		"Python's long integer":       {"\x01nL12345678" + small, "\x01nl12345678" + small},
		"headers that outgrow it":     {small + large, small + cutMark},
		"a type that nobody can read": {small + "\x01c?" + small, small + cutMark},
	} {
		if got := mendFrame(frameOf(c.table), 200); !bytes.Equal(got, frameOf(c.want)) {
			t.Errorf("%s: %q", name, got)
		}
	}
}

func FuzzMendFrame(f *testing.F) {
	f.Add("\x01aF\x00\x00\x00\x09\x01bA\x00\x00\x00\x02t\x01")
	f.Fuzz(func(t *testing.T, table string) {
		got := mendFrame(frameOf(table), 100)
		if size := int(binary.BigEndian.Uint32(got[3:])); size != len(got)-frameHead-frameTail || !bytes.HasSuffix(got, []byte{2, 0xce}) {
			t.Fatalf("%q became the broken frame %q", table, got)
		}
	})
}
