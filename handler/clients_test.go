package handler_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/handler"
	"github.com/weir/weir/internal/verify/testkit"
)

// These tests are of what net/http does by itself, and fasthttp only with weir's help.

func TestAServiceThatHasStoppedWhileIdleIsAway(t *testing.T) {
	h, server := serve(t, func(http.ResponseWriter, *http.Request) {})
	testkit.Must(t, h.Handle(t.Context(), &weir.Message{}))
	server.Close()
	testkit.Wait(t, "the close to arrive", h.KeptConnectionIsStale)
	testkit.Equal(t, "outcome", weir.OutcomeOf(h.Handle(t.Context(), &weir.Message{})), weir.OutcomePostponed)
}

func TestWhatComesOnAnIdleConnectionIsNoReply(t *testing.T) {
	isIdle := make(chan struct{})
	var connections atomic.Int32
	h := newHTTP(t, handler.HTTPConfig{URL: "http://" + listen(t, func(conn net.Conn) {
		isFirst := connections.Add(1) == 1
		readRequest(conn)
		_, _ = io.WriteString(conn, "HTTP/1.1 422 No\r\nContent-Length: 0\r\n\r\n")
		if isFirst {
			<-isIdle
			_, _ = io.WriteString(conn, noContent)
		}
		_, _ = io.Copy(io.Discard, conn)
	})})
	testkit.Equal(t, "the first outcome", weir.OutcomeOf(h.Handle(t.Context(), &weir.Message{})), weir.OutcomePermanent)
	close(isIdle)
	testkit.Wait(t, "the stray reply to arrive", h.KeptConnectionIsStale)
	testkit.Equal(t, "the second outcome", weir.OutcomeOf(h.Handle(t.Context(), &weir.Message{})), weir.OutcomePermanent)
}

func TestAReplyMayComeBeforeTheBodyIsRead(t *testing.T) {
	const refusal = "HTTP/1.1 422 No\r\nContent-Length: 9\r\n\r\ntoo large"
	m := &weir.Message{Value: make([]byte, 16<<20)} // more than the sockets hold
	for name, answer := range map[string]func(net.Conn, io.Reader){
		"and never reads it": func(conn net.Conn, _ io.Reader) {
			_, _ = io.WriteString(conn, refusal)
			<-t.Context().Done()
		},
		"and closes": func(conn net.Conn, _ io.Reader) { _, _ = io.WriteString(conn, refusal) },
		"as a 100, and then reads it": func(conn net.Conn, body io.Reader) {
			_, _ = io.WriteString(conn, "HTTP/1.1 100 Continue\r\n\r\n")
			if n, _ := io.Copy(io.Discard, body); int(n) == len(m.Value) {
				_, _ = io.WriteString(conn, refusal)
			}
		},
	} {
		h := newHTTP(t, handler.HTTPConfig{URL: "http://" + listen(t, func(conn net.Conn) {
			if req, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
				answer(conn, req.Body)
			}
		})})
		for range 2 {
			testkit.Equal(t, "it replies "+name, fmt.Sprint(h.Handle(within(t, time.Minute), m)), "HTTP 422: too large")
		}
	}
}

func TestEachFormOfReplyIsRead(t *testing.T) {
	const list = `{"failed":[{"index":0,"status":422}]}`
	const status = "HTTP/1.1 207 Multi-Status\r\n"
	sized := fmt.Sprintf("Content-Length: %d\r\n", len(list))
	rest := sized + "\r\n" + list
	for name, c := range map[string]struct {
		reply  string
		isKept bool
	}{
		"with a length":       {status + rest, true},
		"in chunks":           {fmt.Sprintf("%sTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\nA: b\r\n\r\n", status, len(list), list), true},
		"after 1xx replies":   {strings.Repeat("HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n", 3) + status + rest, true},
		"after many of them":  {strings.Repeat("HTTP/1.1 102 Processing\r\n\r\n", 200) + status + rest, false},
		"in HTTP/1.0":         {"HTTP/1.0 207 Multi-Status\r\n" + rest, false},
		"without a reason":    {"HTTP/1.1 207\r\n" + rest, true},
		"with a folded field": {status + "A: b\r\n c\r\n" + rest, true},
		"with a large header": {status + "A: " + strings.Repeat("b", 60<<10) + "\r\n" + rest, false},
		"with two lengths":    {status + sized + rest, false},
		"with line feeds":     {strings.ReplaceAll(status+rest, "\r", ""), false},
	} {
		for _, pieceSize := range []int{len(c.reply), 20} {
			var connections atomic.Int32
			h := newHTTP(t, handler.HTTPConfig{URL: "http://" + listen(t, func(conn net.Conn) {
				connections.Add(1)
				for readRequest(conn) {
					for rest := c.reply; rest != ""; rest = rest[min(pieceSize, len(rest)):] {
						_, _ = io.WriteString(conn, rest[:min(pieceSize, len(rest))])
					}
				}
			})})
			for range 3 {
				err := h.HandleBatch(within(t, 10*time.Second), []*weir.Message{{}})
				failures, _ := errors.AsType[weir.BatchError](err)
				testkit.Equal(t, fmt.Sprintf("%s, which gives %v", name, err), weir.OutcomeOf(failures[0]), weir.OutcomePermanent)
			}
			if c.isKept {
				testkit.Equal(t, name+": connections", connections.Load(), 1)
			}
		}
	}
}

func TestTheURLAndTheHeadersArriveAsTheyAreGiven(t *testing.T) {
	requests := make(chan *http.Request, 1)
	address := listen(t, func(conn net.Conn) {
		if req, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			requests <- req
			_, _ = io.WriteString(conn, noContent)
		}
	})
	own := http.Header{"Cookie": {`a="b c";d`}, "X-Twice": {"1\té", "", "2"}, "Content-Type": {"text/csv"}, "Weir-Key": {"fixed"}, "Host": {"Shop.example:81"}}
	for _, target := range []string{"/", "//a/../b/./c//", "/a%2Fb%20c;d=e", "/a?b=c+d&e=%zz&f&b=", "/a?back=http://b/c", "/a://b", "/a?", `/a[0]?b={"c"|é}`} {
		h := newHTTP(t, handler.HTTPConfig{URL: "http://user:secret@" + address + target + "#fragment", Header: own})
		testkit.Must(t, h.Handle(t.Context(), &weir.Message{Key: []byte("k"), Headers: headers("a", "1", "A", "2", "empty", "")}))
		req := <-requests
		testkit.Equal(t, "the target", req.Method+" "+req.RequestURI, "POST "+target)
		testkit.Equal(t, "the host", req.Host, "Shop.example:81")
		for name, want := range map[string]string{
			"Cookie": `["a=\"b c\";d"]`, "X-Twice": `["1\té" "" "2"]`, "Content-Type": `["text/csv"]`, "Weir-Key": `["fixed"]`, "Content-Length": `["0"]`,
			"Weir-Header-A": `["1" "2"]`, "Weir-Header-Empty": `[""]`, "User-Agent": `["weir"]`, "Authorization": `["Basic dXNlcjpzZWNyZXQ="]`,
		} {
			testkit.Equal(t, name, fmt.Sprintf("%q", req.Header[name]), want)
		}
	}
}

func TestACancelledRequestLeavesTheOthersAlone(t *testing.T) {
	const callers, each = 8, 250
	var arrivals [callers * each]atomic.Int32
	var cancels [callers * each]context.CancelFunc
	var contexts [callers * each]context.Context
	for i := range contexts {
		contexts[i], cancels[i] = context.WithCancel(t.Context())
	}
	h, _ := serve(t, func(w http.ResponseWriter, r *http.Request) {
		n, _ := strconv.Atoi(r.Header.Get("Weir-Key"))
		arrivals[n].Add(1)
		if n%2 == 0 {
			go cancels[n]() // It races with the reply.
			w.WriteHeader(http.StatusNoContent)
			return
		}
		size, _ := io.Copy(io.Discard, r.Body)
		http.Error(w, fmt.Sprint(n, size), http.StatusUnprocessableEntity)
	})
	var calls sync.WaitGroup
	for caller := range callers {
		calls.Go(func() {
			r := rand.New(rand.NewPCG(1, uint64(caller)))
			for n := caller * each; n < (caller+1)*each; n++ {
				size := r.IntN(40_000)
				err := h.Handle(contexts[n], &weir.Message{Key: []byte(strconv.Itoa(n)), Value: make([]byte, size)})
				if n%2 == 1 {
					testkit.Equal(t, "the reply", fmt.Sprint(err), fmt.Sprint("HTTP 422: ", n, size))
				} else if err != nil && !errors.Is(err, context.Canceled) {
					t.Errorf("a cancelled request: %v", err)
				}
				testkit.Equal(t, "arrivals of a request", arrivals[n].Load(), 1)
			}
		})
	}
	calls.Wait()
}

func TestEachSpellingOfAHostIsTaken(t *testing.T) {
	for _, host := range []string{"my_service:8080", "Shop.Example.", "[::1]:8080", "[fe80::1%25lo]:80", "bücher.example"} {
		newHTTP(t, handler.HTTPConfig{URL: "http://" + host + "/orders"}) // It does not connect.
	}
}
