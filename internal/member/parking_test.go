package member

import (
	"encoding/json"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member/feed"
)

func TestNoParkingBesideAnOlderMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := memory.New("t")
		var noParking atomic.Bool
		m := New(Config{
			Broker: b, Group: "g", Topics: []string{"t"}, Env: "e", Service: "s", Weight: 1, Interval: time.Second, GhostAfter: 3 * time.Second,
			Load:   func() float64 { return 0 },
			Work:   func() Work { return Work{Topics: []TopicWork{{Ready: true}}} },
			Steer:  func(p Plan) { noParking.Store(p.NoParking) },
			Logger: slog.New(slog.DiscardHandler),
		})
		go m.Run(t.Context())

		// expect posts a note in each of 8 seconds, and then checks the plan.
		var seq int64
		expect := func(what string, want bool, to broker.Feed, note func() broker.Note) {
			t.Helper()
			for range 8 {
				seq++
				equal(t, "the post", b.Control("g", "other").Post(t.Context(), to, note()), nil)
				time.Sleep(time.Second)
			}
			equal(t, what, noParking.Load(), want)
		}
		older := func() broker.Note { return beatOf("older", seq, time.Now()) }
		foreign := func() broker.Note { return broker.Note{Body: beatOf("foreign", seq, time.Now()).Body} }

		expect("beside another program", false, broker.Heartbeats, foreign)
		expect("beside an older member", true, broker.Heartbeats, older)
		expect("once that is gone", false, broker.Heartbeats, foreign)
		expect("under an older observer", true, broker.Summaries, func() broker.Note {
			body, _ := json.Marshal(fleet.Summary{Format: feed.Format, Observer: "older", Seq: seq, Alive: 2})
			return broker.Note{Body: body}
		})
		expect("once that is gone", false, broker.Heartbeats, foreign)
	})
}
