// Package services runs stock HTTP servers, to see what they make of weir's requests.
package services

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// An Echo is an Express service that shows what it has read of each request to /echo.
type Echo struct {
	URL string

	process *harness.Process
}

// A Request is one as Express has read it.
type Request struct {
	Headers map[string]string
}

// StartEcho needs Express in NODE_PATH, as the Makefile sets it.
func StartEcho(t *testing.T) *Echo {
	harness.Own(t, "NODE_PATH")
	p := harness.Start(t, exec.Command("node", harness.Root("rig", "services", "testdata", "echo.js")))
	return &Echo{URL: p.Await(t, `running on (http://\S+)\n`), process: p}
}

// Await returns the request whose body is that of Order(order).
func (e *Echo) Await(t *testing.T, order string) (r Request) {
	t.Helper()
	line := e.process.Await(t, `(?m)^(\{.*"body":`+strings.ReplaceAll(string(Order(order)), "{", `\{`)+`\})\n`)
	testkit.Must(t, json.Unmarshal([]byte(line), &r))
	return r
}

// Order returns a JSON body that has a name.
func Order(name string) []byte { return []byte(`{"order":"` + name + `"}`) }

// Gzip compresses a body.
func Gzip(t *testing.T, body []byte) []byte {
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, err := io.Copy(w, bytes.NewReader(body))
	testkit.Must(t, err, w.Close())
	return zipped.Bytes()
}
