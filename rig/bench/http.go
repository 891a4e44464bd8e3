package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// withService has the meter in this process, behind net/http. The rate is the service's, and the other figures are the client's.
func withService(t trial, run func(context.Context, trial) (result, error)) (result, error) {
	ctx, stop := context.WithTimeout(context.Background(), 5*time.Minute)
	defer stop()
	m := newMeter(t, stop)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handle := handleSingle
		if r.Header.Get("Content-Type") == "application/cloudevents-batch+json" {
			handle = handleBatch
		}
		switch err := handle(m, r.Body); {
		case errors.Is(err, errNotYet):
			http.Error(w, err.Error(), http.StatusInternalServerError)
		case err != nil:
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
	}))
	t.Service = server.URL
	r, err := run(ctx, t)
	server.Close()
	r.Rate = float64(t.Messages) / m.end.Sub(m.start).Seconds()
	r.Disorder = m.disorder.Load()
	return r, cmp.Or(err, m.verdict())
}

// handleSingle reads a whole body, and gives the meter its start.
func handleSingle(m *meter, body io.Reader) error {
	var start [valueSize]byte
	if _, err := io.ReadFull(body, start[:]); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, body); err != nil {
		return err
	}
	return m.handleUnlessHot(start[:])
}

// handleBatch decodes a batch of CloudEvents with encoding/json, and gives the meter each one's body in turn.
func handleBatch(m *meter, body io.Reader) error {
	var events []struct {
		Data       json.RawMessage `json:"data"`
		DataBase64 []byte          `json:"data_base64"`
	}
	if err := json.NewDecoder(body).Decode(&events); err != nil {
		return err
	}
	for _, e := range events {
		if e.Data != nil {
			m.handle(e.Data)
		} else {
			m.handle(e.DataBase64)
		}
	}
	return nil
}

// headers stand for those that weir sends with each message.
var headers = http.Header{
	"Content-Type": {"application/json"}, "Ce-Specversion": {"1.0"}, "Ce-Type": {"weir.message"}, "Ce-Source": {"/topics/weir-test-0123456789-0"},
	"Ce-Id": {"0123456789abcdefghijkl:0:12345:0"}, "Ce-Time": {"2026-03-01T14:00:00.000Z"}, "Weir-Deadline": {"2026-03-01T14:00:30.000Z"},
	"Weir-Topic": {"weir-test-0123456789-0"}, "Weir-Partition": {"0"}, "Weir-Offset": {"12345"}, "Weir-Key": {"key-1234"}, "Weir-Attempt": {"1"},
}

// runHTTP posts the same bodies from memory, with no timeout.
func runHTTP(_ context.Context, m *meter) error {
	var bodies [][]byte
	_ = m.generate(func(chunk []broker.Message) error {
		for _, msg := range chunk {
			bodies = append(bodies, msg.Value)
		}
		return nil
	})
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: m.Concurrency}}
	var taken atomic.Int64
	var posting sync.WaitGroup
	errs := make([]error, m.Concurrency)
	for i := range errs {
		posting.Go(func() {
			for n := taken.Add(1); int(n) <= len(bodies) && errs[i] == nil; n = taken.Add(1) {
				req, _ := http.NewRequest(http.MethodPost, m.Service, bytes.NewReader(bodies[n-1])) // the URL is httptest's
				req.Header["Content-Type"] = headers["Content-Type"]
				if m.Headers {
					req.Header = headers
				}
				var resp *http.Response
				resp, errs[i] = client.Do(req)
				if errs[i] == nil {
					errs[i] = resp.Body.Close()
					m.handle(bodies[n-1])
				}
			}
		})
	}
	posting.Wait()
	return errors.Join(errs...)
}

// command is built beside this program, and so goes when "go run" clears that away.
var command = sync.OnceValues(func() (string, error) {
	path := filepath.Join(filepath.Dir(os.Args[0]), "weir")
	build := exec.Command("go", "build", "-C", harness.Root(), "-o", path, "./cmd/weir")
	build.Stderr = os.Stderr
	return path, build.Run()
})

// runCommand runs weir with --admin, which turns its metrics on. It cannot count another program's allocations.
func runCommand(ctx context.Context, t trial) (r result, err error) {
	path, err := command()
	if err != nil {
		return r, err
	}
	cmd := exec.Command(path, "run", "--broker", t.URL, "--topic", t.Topic, "--group", testkit.Name(), "--dead-letter", t.Topic+".dlq",
		"--concurrency", strconv.Itoa(t.Concurrency), "--admin", "127.0.0.1:0", "--log-level", "error", "--http", t.Service)
	cmd.Args = append(cmd.Args, t.Args...)
	cmd.Env = append(os.Environ(), t.Env...)
	cmd.Stderr = os.Stderr
	if cmd.Start() != nil {
		return r, errors.New("cannot start " + path)
	}
	<-ctx.Done()
	r.PeakMB, err = peakMB(cmd.Process.Pid)
	err = errors.Join(err, cmd.Process.Signal(syscall.SIGTERM), cmd.Wait())
	r.CPU = float64(cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()) / float64(t.Messages)
	r.Allocs = unknown
	return r, err
}
