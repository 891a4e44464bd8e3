package engine_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/internal/verify/testkit"
)

// orders returns a broker with a message for each body, all of one key.
func orders(t *testing.T, bodies ...string) *memory.Broker {
	b := memory.New("orders")
	for _, body := range bodies {
		testkit.Must(t, b.Publish(t.Context(), "orders", []weir.Message{{Key: []byte("A-1"), Value: []byte(body)}}))
	}
	return b
}

// hooked writes a line for each hook and attempt. Each takes a second.
func hooked(b *memory.Broker, name string, events *testkit.Buffer) weir.Config {
	note := func(format string, args ...string) {
		time.Sleep(time.Second)
		_, _ = fmt.Fprintln(events, name, format, strings.Join(args, " "))
	}
	return weir.Config{
		Broker: b, Group: "billing", Topics: []string{"orders"},
		OnAssign: func(_ context.Context, c weir.Claim) { time.Sleep(time.Second); note("assign", c.Topic) },
		OnRevoke: func(_ context.Context, c weir.Claim) { note("revoke", fmt.Sprint(c.Lost)) },
		OnDeadLetter: func(_ context.Context, d weir.DeadLetter) {
			note("dead", string(d.Message.Value), d.Reason, d.Destination)
		},
		Handler: func(_ context.Context, m *weir.Message) error {
			note("handle", string(m.Value))
			if string(m.Value) == "bad" {
				m.Value[0] = 's'
				return weir.Permanent(errors.New("no"))
			}
			return nil
		},
	}
}

func TestHooksFrameAClaim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events testkit.Buffer
		b := orders(t, "bad", "good", "later")
		first := testkit.Start(t, hooked(b, "first", &events))
		testkit.Wait(t, "the dead letter", func() bool { return events.Has("dead") })
		time.Sleep(time.Second / 2)
		second := testkit.Start(t, hooked(b, "second", &events))
		first.Stop()
		testkit.Wait(t, "the last message", func() bool { return second.Count(weir.OutcomeDone) == 1 })
		b.LoseClaims()
		testkit.Wait(t, "a new claim", func() bool { return strings.Count(events.String(), "second assign") == 2 })
		second.Stop()
		testkit.Equal(t, "events", events.String(), `first assign orders
first handle bad
first dead bad permanent orders.billing.dlq
first handle good
first revoke false
second assign orders
second handle later
second revoke true
second assign orders
second revoke false
`)
	})
}

func TestHooksThatHangOrPanicStopNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		never := make(chan struct{})
		defer close(never)
		cfg := hooked(orders(t, "bad", "good"), "", new(testkit.Buffer))
		cfg.OnAssign = func(context.Context, weir.Claim) { panic("a bug") }
		cfg.OnDeadLetter = func(context.Context, weir.DeadLetter) { <-never }
		cfg.OnRevoke = func(context.Context, weir.Claim) { <-never }
		m := testkit.Start(t, cfg)
		testkit.Wait(t, "the key to go on", func() bool { return m.Count(weir.OutcomeDone) == 1 })
		began := time.Now()
		m.Stop()
		testkit.Equal(t, "the stop's time", time.Since(began).Round(time.Second), weir.DefaultDrainTimeout)
		testkit.Contains(t, m.Log.String(), "panic: a bug", "hook=OnDeadLetter", "hook=OnRevoke")
	})
}

func TestBrokenOnAttemptChangesNoOutcome(t *testing.T) {
	for name, breakDown := range map[string]func(){"panic": func() { panic("a bug") }, "Goexit": runtime.Goexit} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				msgs, _ := testkit.Events(3, 2)
				_, cfg := setup(t, msgs...)
				var calls atomic.Int64
				cfg.OnAttempt = func(weir.Attempt) {
					if calls.Add(1)%2 == 1 {
						breakDown()
					}
				}
				cfg.Handler = testkit.Succeed
				m := testkit.Start(t, cfg)
				pass(time.Minute)
				testkit.Equal(t, "done and failed", [2]int{m.Count(weir.OutcomeDone), m.Count(weir.OutcomeFailed)}, [2]int{6, 0})
				testkit.Contains(t, m.Log.String(), "hook=OnAttempt")
			})
		})
	}
}

func TestPanicInLoadOrHealthStopsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, cfg := setup(t, testkit.Event("a", 0))
		cfg.Handler = testkit.Succeed
		cfg.Load = func() float64 { panic("a bug in Load") }
		cfg.Health = func(context.Context) error { panic("a bug in Health") }
		m := testkit.Start(t, cfg)
		pass(time.Minute)
		testkit.Equal(t, "done", m.Count(weir.OutcomeDone), 1)
		testkit.Contains(t, m.Log.String(), "a bug in Load")
		testkit.Contains(t, fmt.Sprint(m.Ready()), "a bug in Health")
	})
}
