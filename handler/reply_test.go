package handler_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime/metrics"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/handler"
	"github.com/weir/weir/internal/verify/testkit"
)

const (
	cappedVariable = "HANDLER_TEST_CAPPED"
	memoryCap      = 200 << 20
)

// underCaps runs the calling test again in a process that ends when it takes too much
// memory or time. It reports whether this is that process.
func underCaps(t *testing.T) bool {
	if os.Getenv(cappedVariable) == "" {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m", "-test.v")
		cmd.Env = append(os.Environ(), cappedVariable+"=1")
		out, err := cmd.CombinedOutput()
		if err != nil || testing.Verbose() {
			t.Logf("%.4000s", out)
		}
		testkit.Must(t, err)
		return false
	}
	taken := func() uint64 {
		sample := []metrics.Sample{{Name: "/memory/classes/total:bytes"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	go func() { // It ends with the process.
		for range time.Tick(5 * time.Millisecond) {
			if taken() > memoryCap {
				fmt.Printf("the test has taken %d MB\n", taken()>>20)
				os.Exit(1)
			}
		}
	}()
	t.Cleanup(func() { t.Logf("the test took %d MB", taken()>>20) })
	return true
}

// atOnce calls fn as often as a Consumer does by default.
func atOnce(fn func()) {
	var calls sync.WaitGroup
	for range weir.DefaultConcurrency {
		calls.Go(fn)
	}
	calls.Wait()
}

func TestEndlessRepliesAreBounded(t *testing.T) {
	t.Parallel()
	if !underCaps(t) {
		return
	}
	const ok, multi = "HTTP/1.1 200 OK\r\n", "HTTP/1.1 207 Multi-Status\r\n\r\n"
	for name, c := range map[string]struct {
		start, repeated string
		want            weir.Outcome
	}{
		"headers":          {ok, "a:b\r\n", weir.OutcomeFailed},
		"one header":       {ok + "a:", "b", weir.OutcomeFailed},
		"a status line":    {"HTTP/1.1 200 ", "k", weir.OutcomeFailed},
		"1xx replies":      {"", "HTTP/1.1 103 Early Hints\r\n\r\n", weir.OutcomeFailed},
		"another protocol": {"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n", "", weir.OutcomeFailed},
		"not HTTP":         {strings.Repeat("x", 30_000) + "\r\n", "x", weir.OutcomeFailed},
		"a body":           {ok + "\r\n", "x", weir.OutcomeDone},
		"an error":         {"HTTP/1.1 500 No\r\n\r\n", "x", weir.OutcomeFailed},
		"trailers":         {ok + "Transfer-Encoding: chunked\r\n\r\n0\r\n", "a:b\r\n", weir.OutcomeDone},
		"a 207's list":     {multi + `{"failed":[`, "{},", weir.OutcomeFailed},
		"a 207's string":   {multi + `{"failed":[{"error":"`, "x", weir.OutcomeFailed},
	} {
		more := []byte(strings.Repeat(c.repeated, 4096))
		url := "http://" + listen(t, func(conn net.Conn) {
			if !readRequest(conn) {
				return
			}
			_, err := io.WriteString(conn, c.start)
			for err == nil && len(more) > 0 {
				_, err = conn.Write(more)
			}
			_, _ = io.Copy(io.Discard, conn)
		})
		h := newHTTP(t, handler.HTTPConfig{URL: url})
		atOnce(func() {
			err := h.HandleBatch(t.Context(), []*weir.Message{{}})
			if weir.OutcomeOf(err) != c.want || len(fmt.Sprint(err)) > 1500 {
				t.Errorf("%s: %s, with %d bytes: %.200v", name, weir.OutcomeOf(err), len(fmt.Sprint(err)), err)
			}
		})
		health, err := handler.NewHealth(url)
		testkit.Must(t, err)
		err = health(t.Context())
		if healthy := c.want == weir.OutcomeDone || strings.HasPrefix(c.start, multi); healthy != (err == nil) || len(fmt.Sprint(err)) > 1500 {
			t.Errorf("%s: the health check returns %d bytes: %.200v", name, len(fmt.Sprint(err)), err)
		}
	}

	big := strings.Repeat("x", 1<<20)
	h := newHTTP(t, newCable(t, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("A", big) }).cfg)
	atOnce(func() {
		testkit.Equal(t, "headers in HTTP/2", weir.OutcomeOf(h.Handle(t.Context(), &weir.Message{})), weir.OutcomeFailed)
	})
}

func TestACommandsEndlessOutputIsBounded(t *testing.T) {
	t.Parallel()
	if !underCaps(t) {
		return
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	written := 0
	h, err := handler.NewCommand(handler.CommandConfig{
		Args: []string{"sh", "-c", "cat /dev/zero & cat /dev/zero >&2"}, Stdout: struct{ io.Writer }{io.Discard},
		Stderr: writerFunc(func(p []byte) (int, error) {
			if written += len(p); written > memoryCap {
				cancel()
			}
			return len(p), nil
		}),
	})
	testkit.Must(t, err)
	testkit.Contains(t, fmt.Sprint(h.Handle(ctx, &weir.Message{})), "the command was killed")
}

func TestRepliesDoNotRepeatSecrets(t *testing.T) {
	const secret = "hunter2-hunter2"
	for name, reply := range map[string]string{
		"in a body":             "HTTP/1.1 500 No\r\n\r\nwrong: " + secret,
		"where the body is cut": "HTTP/1.1 500 No\r\n\r\n" + strings.Repeat(" ", 1024-len(secret)+1) + secret,
		"in what is not HTTP":   secret + "\r\n\r\n",
	} {
		address := listen(t, func(conn net.Conn) {
			if readRequest(conn) {
				_, _ = io.WriteString(conn, reply)
			}
		})
		for _, url := range []string{"http://weir:" + secret + "@" + address, "http://" + address + "/?code=" + secret} {
			health, err := handler.NewHealth(url)
			testkit.Must(t, err)
			for _, err := range []error{newHTTP(t, handler.HTTPConfig{URL: url}).Handle(t.Context(), &weir.Message{}), health(t.Context())} {
				if text := fmt.Sprint(err); strings.Contains(text, "hunter2") || !strings.Contains(text, "***") {
					t.Errorf("%s: %s", name, text)
				}
			}
		}
	}
}
