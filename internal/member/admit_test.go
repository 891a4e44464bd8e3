package member_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/testkit"
)

// An unreadable broker has commands that cannot be read until it is mended.
type unreadable struct {
	*memory.Broker
	failure error // with nil, reading hangs
	mended  atomic.Bool
}

type unreadableControl struct {
	broker.Control
	of *unreadable
}

func (b *unreadable) Control(group, member string) broker.Control {
	return unreadableControl{b.Broker.Control(group, member), b}
}

func (c unreadableControl) Follow(ctx context.Context, feed broker.Feed, back time.Duration, r broker.Reader) error {
	for feed == broker.Commands && !c.of.mended.Load() {
		if c.of.failure != nil {
			return c.of.failure
		}
		if !pause.For(ctx, time.Second) {
			return ctx.Err()
		}
	}
	return c.Control.Follow(ctx, feed, back, r)
}

func TestUnreadableCommandsMayHoldAPause(t *testing.T) {
	for reason, failure := range map[string]error{"their leader is down": errors.New("their leader is down"), "no answer": nil} {
		synctest.Test(t, func(t *testing.T) {
			b := memory.New("t")
			send := func(mode fleet.Mode) {
				_, err := fleet.Send(t.Context(), b.Control("g", ""), fleet.Command{Mode: mode})
				testkit.Must(t, err)
				pass(time.Second)
			}
			first := start(t, b)
			pass(time.Second)
			send(fleet.Pause)
			first.Stop()
			testkit.Must(t, b.Publish(t.Context(), "t", []broker.Message{testkit.Event("a", 0)}))

			link := &unreadable{Broker: b, failure: failure}
			m := start(t, link)
			pass(time.Hour)
			testkit.Equal(t, "done while the commands cannot be read", m.Count(weir.OutcomeDone), 0)
			testkit.Equal(t, "status", m.Stats().Fleet.Status, fleet.Starting)
			testkit.Contains(t, fmt.Sprint(m.Ready()), "commands", reason)
			testkit.Contains(t, m.Log.String(), reason)
			testkit.Equal(t, "warnings", strings.Count(m.Log.String(), "level=WARN"), 1)

			link.mended.Store(true)
			pass(time.Minute)
			testkit.Equal(t, "status once they can be read", m.Stats().Fleet.Status, fleet.Paused)
			testkit.Equal(t, "done during the pause", m.Count(weir.OutcomeDone), 0)
			send(fleet.Run)
			testkit.Equal(t, "done after the pause", m.Count(weir.OutcomeDone), 1)
			testkit.Must(t, m.Ready())
		})
	}
}

func TestMemberThatWaitsForCommandsLeavesTheWorkToOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := memory.New("t")
		working := start(t, b)
		pass(5 * time.Second)
		waiting := start(t, &unreadable{Broker: b, failure: errors.New("their leader is down")})
		pass(5 * time.Second)
		msgs, _ := testkit.Events(50, 1)
		testkit.Must(t, b.Publish(t.Context(), "t", msgs))
		pass(time.Second)
		testkit.Equal(t, "claims of the member that waits", len(waiting.Stats().Claims), 0)
		testkit.Equal(t, "done by the other", working.Count(weir.OutcomeDone), 50)
	})
}
