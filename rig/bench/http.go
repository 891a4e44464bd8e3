package main

import (
	"bytes"
	"cmp"
	"context"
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
	"github.com/weir/weir/internal/testkit"
	"github.com/weir/weir/rig/harness"
)

// withService has the meter in this process, behind net/http. The rate is the service's, and the other figures are the client's.
func withService(t trial, run func(context.Context, trial) (result, error)) (result, error) {
	ctx, stop := context.WithTimeout(context.Background(), 5*time.Minute)
	defer stop()
	m := newMeter(t, stop)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var value [valueSize]byte
		if _, err := io.ReadFull(r.Body, value[:]); err == nil {
			m.handle(value[:])
		}
	}))
	t.Service = server.URL
	r, err := run(ctx, t)
	server.Close()
	r.Rate, r.Disorder = float64(t.Messages)/m.end.Sub(m.start).Seconds(), m.disorder.Load()
	return r, cmp.Or(err, m.verdict())
}

// runHTTP posts the same bodies from memory, with no header of its own but the content type.
func runHTTP(_ context.Context, m *meter) error {
	var msgs []broker.Message
	_ = m.generate(func(chunk []broker.Message) error { msgs = append(msgs, chunk...); return nil })
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: m.Concurrency}}
	var taken atomic.Int64
	var posting sync.WaitGroup
	errs := make([]error, m.Concurrency)
	for i := range errs {
		posting.Go(func() {
			for n := taken.Add(1); int(n) <= len(msgs) && errs[i] == nil; n = taken.Add(1) {
				var resp *http.Response
				if resp, errs[i] = client.Post(m.Service, "application/json", bytes.NewReader(msgs[n-1].Value)); errs[i] == nil {
					errs[i] = resp.Body.Close()
					m.handle(msgs[n-1].Value)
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

// runCommand cannot count another program's allocations.
func runCommand(ctx context.Context, t trial) (r result, err error) {
	path, err := command()
	if err != nil {
		return r, err
	}
	cmd := exec.Command(path, "run", "--broker", t.URL, "--topic", t.Topic, "--group", testkit.Name(), "--dead-letter", t.Topic+".dlq",
		"--concurrency", strconv.Itoa(t.Concurrency), "--log-level", "error", "--http", t.Service)
	if cmd.Stderr = os.Stderr; cmd.Start() != nil {
		return r, errors.New("cannot start " + path)
	}
	<-ctx.Done()
	r.PeakMB, err = peakMB(cmd.Process.Pid)
	err = errors.Join(err, cmd.Process.Signal(syscall.SIGTERM), cmd.Wait())
	r.CPU, r.Allocs = float64(cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime())/float64(t.Messages), unknown
	return r, err
}
