package drill_test

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/weir/weir"
	"github.com/weir/weir/admin"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/handler"
	"github.com/weir/weir/internal/verify/drill"
	"github.com/weir/weir/internal/verify/embedded"
	"github.com/weir/weir/internal/verify/testkit"
)

// Here the drill gets members that are broken on purpose, which are this test's
// own binary. The rig runs the whole drill on sound ones.

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == "member" {
		log.Fatal(runMember(os.Args[2], os.Args[3:]))
	}
	os.Exit(m.Run())
}

func TestBrokenConsumersAreCaught(t *testing.T) {
	for _, c := range []struct {
		flaw, fault, promise string
		want                 drill.Verdict
	}{
		{"commits-first", "kill", "no-loss", drill.Broken},
		{"ignores-keys", "stuck", "key-order", drill.Broken},
		{"settles-after-loss", "freeze", "key-order", drill.Broken},
		{"sound", "stuck", "no-loss", drill.Inconclusive},
	} {
		t.Run(c.flaw, func(t *testing.T) {
			t.Parallel()
			server, err := embedded.Start(kfake.GroupMinSessionTimeout(time.Second))
			testkit.Must(t, err)
			defer server.Close()
			url := server.URL + "?session_timeout=3s"
			b, err := kafka.Open(url)
			testkit.Must(t, err)
			defer func() { testkit.Must(t, b.Close()) }()

			report, err := drill.Run(t.Context(), drill.Config{
				URL: url, Broker: b, Member: []string{os.Args[0], "member", c.flaw}, Faults: []string{c.fault}, Log: func(string) {},
			})
			testkit.Must(t, err)
			testkit.Equal(t, c.promise, report.Promise(c.promise).Verdict, c.want)
			testkit.Equal(t, "all held", report.AllHeld(), false)

			report.Stopped = "<script>"
			var page strings.Builder
			testkit.Must(t, report.WriteTimeline(&page))
			testkit.Contains(t, page.String(), `class="`+string(c.want), "&lt;script&gt;", `<rect class="ok"`)
		})
	}
}

func runMember(flaw string, args []string) error {
	values := map[string]*string{}
	flags := flag.NewFlagSet("", flag.ExitOnError)
	for _, name := range strings.Fields("topic group dead-letter key http admin buffer attempts backoff timeout") {
		values[name] = flags.String(name, "", "")
	}
	_ = flags.Parse(args)
	b, err := kafka.Open(os.Getenv("WEIR_BROKER"))
	if err != nil {
		return err
	}
	h, err := handler.NewHTTP(handler.HTTPConfig{URL: *values["http"]})
	if err != nil {
		return err
	}
	cfg := weir.Config{
		Broker: flawed{b, flaw}, Topics: []string{*values["topic"]}, Group: *values["group"], DeadLetter: *values["dead-letter"],
		Handler: h.Handle, Timeout: 2 * time.Second,
	}
	if flaw == "ignores-keys" {
		cfg.Order = weir.OrderNone
	}
	c, err := weir.New(cfg)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", *values["admin"])
	if err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "admin pages\" address=%s\n", listener.Addr())
	go func() { _ = http.Serve(listener, admin.Handler(admin.Config{Consumer: c})) }()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	return c.Run(ctx)
}

type flawed struct {
	broker.Broker
	flaw string
}

func (f flawed) Consume(ctx context.Context, sub broker.Subscription, sink broker.Sink) error {
	return f.Broker.Consume(ctx, sub, flawedSink{sink, f.flaw})
}

type flawedSink struct {
	broker.Sink
	flaw string
}

func (s flawedSink) Open(info broker.ClaimInfo, source broker.Source) broker.Claim {
	return flawedClaim{s.Sink.Open(info, source), source, s.flaw}
}

type flawedClaim struct {
	broker.Claim
	source broker.Source
	flaw   string
}

func (c flawedClaim) Deliver(msgs []broker.Message) {
	for i := range msgs {
		if c.flaw == "commits-first" {
			c.source.Settle([]int64{msgs[i].Receipt})
		}
	}
	c.Claim.Deliver(msgs)
}

// One that settles after a loss neither doubts its claim nor lets go of it.
func (c flawedClaim) Confirm(until time.Time) {
	if c.flaw == "settles-after-loss" {
		until = until.Add(time.Hour)
	}
	c.Claim.Confirm(until)
}

func (c flawedClaim) Lose(cause error) {
	if c.flaw != "settles-after-loss" {
		c.Claim.Lose(cause)
	}
}
