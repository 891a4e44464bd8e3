package engine_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/verify/testkit"
)

func onlyPeer(t *testing.T, b *memory.Broker, after func(broker.Control)) member.Peer {
	control := b.Control("g", "")
	w, err := member.Watch(t.Context(), control, "g", time.Minute)
	testkit.Must(t, err)
	defer w.Close()
	after(control)
	pass(2 * time.Second)
	peers, err := w.Peers(t.Context())
	testkit.Must(t, err)
	return peers[0]
}

func TestWhatIsStuckCanBeSkipped(t *testing.T) {
	for state, handler := range map[member.StuckState]weir.Handler{
		member.Retrying:  func(context.Context, *weir.Message) error { return errors.New("boom") },
		member.Postponed: func(context.Context, *weir.Message) error { return weir.Postpone(time.Hour) },
		member.TooEarly:  func(context.Context, *weir.Message) error { return weir.NotYet },
		member.Running:   testkit.Hang,
	} {
		t.Run(string(state), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, cfg := setup(t, testkit.Event("a", 0))
				cfg.Handler = handler
				testkit.Start(t, cfg)
				pass(time.Second)
				testkit.Equal(t, "stuck within seconds", len(onlyPeer(t, b, func(broker.Control) {}).Report.Stuck), 0)
				pass(15 * time.Second)
				p := onlyPeer(t, b, func(broker.Control) {})
				stuck := p.Report.Stuck[0]
				testkit.Equal(t, "what is stuck", fmt.Sprint(stuck.Key, " ", stuck.State), "a "+string(state))

				p = onlyPeer(t, b, func(control broker.Control) {
					_, err := fleet.Send(t.Context(), control, fleet.Command{Member: p.ID, Skip: stuck.Serial})
					testkit.Must(t, err)
				})
				testkit.Equal(t, "afterwards", fmt.Sprint(p.Report.Stuck, p.Report.Skipped), fmt.Sprint("[] [", stuck.Serial, "]"))
				testkit.Equal(t, "reason", testkit.Header(&b.Messages(dlq)[0], broker.HeaderReason), "skipped")
			})
		})
	}
}

func TestDebugBundleHasNoBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cfg := setup(t, broker.Message{Key: []byte("a"), Value: []byte(`{"card":"4111 1111"}`)})
		cfg.Handler = func(_ context.Context, m *weir.Message) error {
			return fmt.Errorf("refused %s with password=hunter2", m.Value)
		}
		m := testkit.Start(t, cfg)
		pass(time.Minute)
		d := onlyPeer(t, b, func(control broker.Control) {
			_, err := fleet.Send(t.Context(), control, fleet.Command{DebugBundles: []string{m.Stats().Fleet.ID}})
			testkit.Must(t, err)
		}).DebugBundle
		events := strings.Join(d.Events, "\n")
		testkit.Contains(t, events+d.Stacks, "handler failed", "dead letter stored", "refused {", "engine.(*watchdog).run")
		testkit.Equal(t, "it has the body or a secret", strings.Contains(events, "4111") || strings.Contains(events, "hunter2"), false)
		testkit.Contains(t, m.Log.String(), "4111")
	})
}

type wordless struct{ text string }

func (e *wordless) Error() string { return e.text }

// There are more failures than the log lets through.
func TestErrorThatPanicsCostsOnlyItsAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		msgs, _ := testkit.Events(60, 1)
		b, cfg := setup(t, msgs...)
		cfg.Handler = func(context.Context, *weir.Message) error { return (*wordless)(nil) }
		testkit.Start(t, cfg)
		pass(10 * time.Second)
		testkit.Contains(t, onlyPeer(t, b, func(broker.Control) {}).Report.Stuck[0].Error.Text, "panic")
	})
}

func TestUnorderedMessageIsNotSaidToHoldAKey(t *testing.T) {
	for name, c := range map[string]struct {
		order     weir.Order
		key       string
		unordered bool
	}{
		"a key":             {weir.OrderKey, "a", false},
		"no key, on a log":  {weir.OrderKey, "", false},
		"a key, with none":  {weir.OrderNone, "a", true},
		"no key, with none": {weir.OrderNone, "", true},
	} {
		for state, handler := range map[member.StuckState]weir.Handler{member.Held: fail, member.Running: testkit.Hang} {
			t.Run(name+", "+string(state), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					b, cfg := setup(t, broker.Message{Key: []byte(c.key)})
					cfg.Order = c.order
					cfg.Handler = handler
					cfg.Attempts = 1
					cfg.OnExhausted = weir.ExhaustedHold
					m := testkit.Start(t, cfg)
					pass(15 * time.Second)
					stuck := onlyPeer(t, b, func(broker.Control) {}).Report.Stuck[0]
					testkit.Equal(t, "state", stuck.State, state)
					testkit.Equal(t, "reported as unordered", stuck.Unordered, c.unordered)
					if state == member.Held {
						testkit.Equal(t, "the log says that its key is held", m.Log.Has("its key is held"), !c.unordered)
						testkit.Equal(t, "the log says that nothing waits", m.Log.Has("no other message waits for it"), c.unordered)
					}
				})
			})
		}
	}
}
