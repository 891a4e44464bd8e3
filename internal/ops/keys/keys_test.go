package keys_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/spell"
	"github.com/weir/weir/internal/ops/keys"
	"github.com/weir/weir/internal/ops/skip"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
)

// A shop is a group under hold, whose handler fails for good on each body that begins with "bad" until it is mended.
type shop struct {
	*testing.T
	broker *memory.Broker
	cfg    weir.Config

	mu       sync.Mutex
	handled  []*weir.Message
	attempts int
	mended   bool
}

// inShop runs a test on a fake clock.
func inShop(t *testing.T, test func(*shop)) {
	synctest.Test(t, func(t *testing.T) {
		s := &shop{T: t, broker: memory.New("orders")}
		s.cfg = weir.Config{
			Broker: s.broker, Topics: []string{"orders"}, Group: "billing", OnExhausted: weir.ExhaustedHold,
			Handler: s.handle, Load: func() float64 { return 0 },
		}
		test(s)
	})
}

func (s *shop) handle(_ context.Context, m *weir.Message) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.attempts++
	switch {
	case s.mended:
	case bytes.HasPrefix(m.Value, []byte("bad")):
		return weir.Permanent(fmt.Errorf("cannot take %s", m.Value))
	case bytes.HasPrefix(m.Value, []byte("later")):
		return weir.Postpone(2 * time.Hour)
	}
	s.handled = append(s.handled, new(m.Clone()))
	return nil
}

func (s *shop) mend() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mended = true
}

func (s *shop) attemptCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.attempts
}

func (s *shop) done() []*weir.Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.handled)
}

// doneBodies returns the bodies that have succeeded, in order.
func (s *shop) doneBodies() string {
	var bodies []string
	for _, m := range s.done() {
		bodies = append(bodies, string(m.Value))
	}
	return strings.Join(bodies, " ")
}

func (s *shop) letters() string {
	var bodies []string
	for _, m := range s.broker.Messages("orders.billing.dlq") {
		bodies = append(bodies, string(m.Value))
	}
	return strings.Join(bodies, " ")
}

// publish sends one key's bodies, which are separated by spaces.
func (s *shop) publish(key, bodies string, headers ...broker.Header) {
	for body := range strings.FieldsSeq(bodies) {
		testkit.Must(s, s.broker.Publish(s.Context(), "orders", []broker.Message{{Key: []byte(key), Value: []byte(body), Headers: headers}}))
	}
}

// start starts a member, and lets it do all that it can.
func (s *shop) start() *testkit.Member {
	m := testkit.Start(s, s.cfg)
	settle()
	return m
}

// settle lets the fake clock pass the time in which members park keys and report them.
func settle() { time.Sleep(15 * time.Second) }

func (s *shop) client() *keys.Client {
	monitor := status.Open(status.Target{Broker: s.broker, Group: "billing"})
	s.Cleanup(monitor.Close)
	c, err := keys.Open(s.Context(), monitor)
	testkit.Must(s, err)
	return c
}

func (s *shop) list(f keys.Filter, limit int) keys.Listing {
	s.Helper()
	l, err := s.client().List(s.Context(), f, limit)
	testkit.Must(s, err, l.Err())
	return l
}

func (s *shop) preview(req keys.Request) *keys.Preview {
	s.Helper()
	p, err := s.client().Preview(s.Context(), req)
	testkit.Must(s, err)
	return p
}

func (s *shop) refusal(req keys.Request) string {
	_, err := s.client().Preview(s.Context(), req)
	return fmt.Sprint(err)
}

func (s *shop) apply(p *keys.Preview) keys.Result {
	s.Helper()
	r, err := s.client().Apply(s.Context(), p.Plan)
	testkit.Must(s, err)
	return r
}

func (s *shop) wantStale(p *keys.Preview) {
	s.Helper()
	if _, err := s.client().Apply(s.Context(), p.Plan); !errors.Is(err, keys.ErrStale) {
		s.Errorf("a plan whose messages have gone gives %v", err)
	}
}

// damage changes a parked message's bytes where the broker has them.
func (s *shop) damage(body string) {
	logs, err := s.broker.ParkingLogs(s.Context(), "billing", "orders")
	testkit.Must(s, err)
	records, err := logs[0].Read(s.Context(), 0)
	testkit.Must(s, err)
	for _, r := range records {
		if i := bytes.Index(r.Data, []byte(body)); i >= 0 {
			r.Data[i] ^= 1
			return
		}
	}
	s.Fatalf("%q is not parked", body)
}

func one(key string) keys.Filter { return keys.Filter{Key: &key} }

func text(sentences []string) string { return strings.Join(sentences, " ") }

// parkedOrNot runs a test once with keys that are parked, and once with keys that stay in memory.
func parkedOrNot(t *testing.T, test func(*shop)) {
	for name, noParking := range map[string]bool{"parked": false, "in memory": true} {
		t.Run(name, func(t *testing.T) {
			inShop(t, func(s *shop) {
				s.cfg.NoParking = noParking
				test(s)
			})
		})
	}
}

func TestACorrectedBodyKeepsTheOrder(t *testing.T) {
	parkedOrNot(t, func(s *shop) {
		s.publish("cart-81", "created bad-paid shipped")
		m := s.start()
		k := s.list(keys.Filter{}, 10).Keys[0]
		testkit.Equal(s, "the key", fmt.Sprint(k.Key, " ", k.Parked, k.Messages, k.Attempts, k.Error), fmt.Sprint("cart-81 ", !s.cfg.NoParking, 2, 1, "cannot take bad-paid"))

		result := s.apply(s.preview(keys.Request{Action: fleet.RetryFirst, Filter: one("cart-81"), Body: []byte("paid-in-full")}))
		testkit.Contains(s, text(result.Summary), "has retried it", "no longer waits")
		testkit.Equal(s, "handled", s.doneBodies(), "created paid-in-full shipped")
		done := s.done()
		testkit.Equal(s, "the id", done[1].ID, s.broker.Messages("orders")[1].ID)
		testkit.Equal(s, "edited", testkit.Header(done[1], broker.HeaderEdited)+"/"+testkit.Header(done[2], broker.HeaderEdited), "true/")
		testkit.Equal(s, "the log has the body", m.Log.Has("paid-in-full"), false)
	})
}

func TestACorrectionThatFailsIsReportedAndOutlivesItsMember(t *testing.T) {
	inShop(t, func(s *shop) {
		s.publish("k", "bad-1 next")
		m := s.start()
		result := s.apply(s.preview(keys.Request{Action: fleet.RetryFirst, Filter: one("k"), Body: []byte("bad-2")}))
		testkit.Contains(s, text(result.Summary), "waits again: cannot take bad-2")
		m.Stop()
		s.mend()
		s.start()
		testkit.Equal(s, "handled", s.doneBodies(), "bad-2 next")
	})
}

func TestARepairNeverReachesTheNextMessage(t *testing.T) {
	for name, req := range map[string]keys.Request{
		"by key":   {Action: fleet.DeadLetterFirst, Filter: one("k")},
		"by error": {Action: fleet.DeadLetterFirst, Filter: keys.Filter{Error: "CANNOT TAKE"}},
	} {
		t.Run(name, func(t *testing.T) {
			parkedOrNot(t, func(s *shop) {
				s.publish("k", "bad-1 bad-2 last")
				m := s.start()
				preview := s.preview(req)
				overwrite := s.preview(keys.Request{Action: fleet.RetryFirst, Filter: one("k"), Body: []byte("good")})
				testkit.Equal(s, "keys", s.apply(preview).Keys, 1)
				settle()

				s.wantStale(preview)
				s.wantStale(overwrite)
				s.broker.LoseClaims()
				settle()
				s.wantStale(preview)
				m.Stop()
				s.start() // It reads all those commands.
				testkit.Equal(s, "dead letters", s.letters(), "bad-1")
				testkit.Equal(s, "handled", s.doneBodies(), "")
				testkit.Equal(s, "what waits", s.list(keys.Filter{}, 1).Keys[0].Error, "cannot take bad-2")
			})
		})
	}
}

func TestARetryIsNotRepeatedByTheNextMember(t *testing.T) {
	inShop(t, func(s *shop) {
		s.publish("k", "later")
		m := s.start()
		k := s.list(keys.Filter{}, 1).Keys[0]
		testkit.Equal(s, "the wait", fmt.Sprint(k.State, time.Until(*k.Due).Round(time.Minute)), "postponed2h0m0s")
		s.apply(s.preview(keys.Request{Action: fleet.RetryFirst, Filter: one("k")}))
		testkit.Equal(s, "attempts after the retry", s.attemptCount(), 2)
		m.Stop()
		s.start()
		testkit.Equal(s, "attempts after the restart", s.attemptCount(), 2)
	})
}

func TestAKeyThatFailsAfterThePreviewIsLeftAlone(t *testing.T) {
	inShop(t, func(s *shop) {
		s.publish("seen", "bad-1 a")
		s.start()
		preview := s.preview(keys.Request{Action: fleet.DeadLetterAll, Filter: keys.Filter{Error: "cannot take #"}})
		s.publish("unseen", "bad-2 b")
		settle()
		testkit.Equal(s, "messages", s.apply(preview).Messages, 2)
		settle()
		testkit.Equal(s, "dead letters", s.letters(), "bad-1 a")
	})
}

func TestDeadLetterAllEmptiesOneKey(t *testing.T) {
	parkedOrNot(t, func(s *shop) {
		s.publish("k", "bad-1 2 3")
		s.publish("other", "bad-other")
		s.start()
		result := s.apply(s.preview(keys.Request{Action: fleet.DeadLetterAll, Filter: one("k")}))
		testkit.Contains(s, text(result.Summary), "3 messages of 1 key", "no longer waits")
		s.publish("k", "4")
		settle()
		testkit.Equal(s, "dead letters", s.letters(), "bad-1 2 3")
		testkit.Equal(s, "handled", s.doneBodies(), "4")
	})
}

func TestManyKeysAreListedAndRetriedByTenant(t *testing.T) {
	n := 2000
	if os.Getenv("RIG_FULL") != "" {
		n = 100_000
	}
	inShop(t, func(s *shop) {
		s.cfg.Tenant = weir.HeaderField("tenant")
		for i := range n {
			tenant := broker.Header{Name: "tenant", Value: fmt.Append(nil, "t", i%2)}
			s.publish(fmt.Sprint("k", i), fmt.Sprint("bad-", i, " next"), tenant)
			s.publish("healthy", "ok ok")
		}
		s.start()
		testkit.Wait(s, "all to be parked", func() bool { settle(); return s.list(keys.Filter{}, 1).Parked == int64(n) })
		l := s.list(keys.Filter{}, 7)
		testkit.Equal(s, "keys, messages, listed, errors", fmt.Sprint(l.Count, l.Messages, len(l.Keys), l.Errors[0].Pattern), fmt.Sprint(n, 2*n, 7, "cannot take #"))

		s.mend()
		before := len(s.done())
		result := s.apply(s.preview(keys.Request{Action: fleet.RetryFirst, Filter: keys.Filter{Tenant: "t1"}}))
		testkit.Equal(s, "retried", result.Keys, int64(n/2))
		settle()
		testkit.Equal(s, "handled", len(s.done())-before, n)
		testkit.Equal(s, "left of t1", s.list(keys.Filter{Tenant: "t1"}, 1).Count, 0)
		testkit.Equal(s, "left of t0", s.list(keys.Filter{Tenant: "t0"}, 1).Count, int64(n/2))
	})
}

func TestParkedKeysAreShownWithNoMemberAndCanBePastedBack(t *testing.T) {
	names := []string{"plain", "two words", " padded", "\x00\xff\x1b[2J", "base64:QQ==", "(none)", "", "\u202eabc", strings.Repeat("é", 200)}
	inShop(t, func(s *shop) {
		for i, name := range names {
			s.publish(name, fmt.Sprint("bad-", i, " second third"))
		}
		s.start().Stop()
		l := s.list(keys.Filter{}, 100)
		testkit.Equal(s, "keys", len(l.Keys), len(names))
		for _, k := range l.Keys {
			name, err := spell.Parse(k.Key)
			testkit.Must(s, err)
			d, err := s.client().Show(s.Context(), one(k.Key), 2)
			testkit.Must(s, err)
			i := slices.IndexFunc(names, name.Matches)
			testkit.Equal(s, k.Key, fmt.Sprint(len(d.First), *d.First[0].Body, *d.First[1].Body), fmt.Sprint(2, fmt.Sprint("bad-", i), "second"))
		}
		testkit.Contains(s, s.refusal(keys.Request{Action: fleet.RetryFirst, Filter: one("plain")}), "no running member")
		testkit.Contains(s, s.refusal(keys.Request{Action: fleet.RetryFirst, Filter: one("plan")}), "key plan is not found")
	})
}

func TestAKeyThatIsNotTextIsRepairedInMemoryToo(t *testing.T) {
	inShop(t, func(s *shop) {
		s.cfg.NoParking = true
		s.publish("\xff\x01", "bad-1")
		s.publish("\xfe\x01", "bad-2")
		s.start()
		s.apply(s.preview(keys.Request{Action: fleet.DeadLetterFirst, Filter: one("\xfe\x01")}))
		testkit.Equal(s, "dead letters", s.letters(), "bad-2")
	})
}

func TestAKeyInTwoTopicsIsPickedByItsRef(t *testing.T) {
	inShop(t, func(s *shop) {
		testkit.Must(s, s.broker.Ensure(s.Context(), broker.Destination{Name: "refunds"}))
		testkit.Must(s, s.broker.Publish(s.Context(), "refunds", []broker.Message{{Key: []byte("k"), Value: []byte("bad-refund")}}))
		s.publish("k", "bad-order")
		s.cfg.Topics = append(s.cfg.Topics, "refunds")
		s.start()
		ref := s.list(keys.Filter{Topic: "orders"}, 1).Keys[0].Ref
		testkit.Contains(s, s.refusal(keys.Request{Action: fleet.DeadLetterFirst, Filter: one("k")}), "waits in 2 places", "--ref "+ref)
		s.apply(s.preview(keys.Request{Action: fleet.DeadLetterFirst, Filter: keys.Filter{Ref: ref}}))
		testkit.Equal(s, "dead letters", s.letters(), "bad-order")
		testkit.Equal(s, "what waits", s.list(keys.Filter{}, 1).Keys[0].Topic, "refunds")
	})
}

func TestADamagedMessageIsOnlyGivenUp(t *testing.T) {
	inShop(t, func(s *shop) {
		s.publish("k", "bad-1 the-damaged-one last")
		s.start().Stop()
		s.damage("the-damaged-one")
		s.mend()
		s.start()
		testkit.Equal(s, "the state", s.list(keys.Filter{}, 1).Keys[0].State, keys.Damaged)
		testkit.Contains(s, s.refusal(keys.Request{Action: fleet.RetryFirst, Filter: one("k")}), "only weir keys dead-letter")
		testkit.Contains(s, text(s.preview(keys.Request{Action: fleet.DeadLetterFirst, Filter: keys.Filter{Error: "cannot be read"}}).Consequences), "IS LOST")

		preview := s.preview(keys.Request{Action: fleet.DeadLetterFirst, Filter: one("k")})
		testkit.Contains(s, text(preview.Consequences), "THIS MESSAGE IS LOST")
		testkit.Equal(s, "handled before", s.doneBodies(), "bad-1")
		s.apply(preview)
		settle()
		testkit.Equal(s, "handled", s.doneBodies(), "bad-1 last")
	})
}

func TestAPausedGroupRetriesAfterItsResume(t *testing.T) {
	inShop(t, func(s *shop) {
		s.publish("k", "bad-1 next")
		s.start()
		setMode := func(mode fleet.Mode) {
			_, err := fleet.Send(s.Context(), s.broker.Control("billing", ""), fleet.Command{Mode: mode})
			testkit.Must(s, err)
			settle()
		}
		setMode(fleet.Pause)
		result := s.apply(s.preview(keys.Request{Action: fleet.RetryFirst, Filter: one("k"), Body: []byte("good")}))
		testkit.Contains(s, text(result.Summary), "after weir resume")
		testkit.Equal(s, "handled while paused", s.doneBodies(), "")
		setMode(fleet.Run)
		testkit.Equal(s, "handled", s.doneBodies(), "good next")
	})
}

func TestABodyIsTakenUpToItsLimit(t *testing.T) {
	inShop(t, func(s *shop) {
		s.publish("k", "bad")
		s.start()
		req := keys.Request{Action: fleet.RetryFirst, Filter: one("k"), Body: bytes.Repeat([]byte{0xfe}, fleet.MaxRepairBody+1)}
		testkit.Contains(s, s.refusal(req), "32,769 bytes", "at most 32,768")
		req.Body = req.Body[1:]
		s.apply(s.preview(req))
		testkit.Equal(s, "handled", s.doneBodies(), string(req.Body))
	})
}

func TestSkipWorksOnAParkedKeyThatStatusLists(t *testing.T) {
	inShop(t, func(s *shop) {
		s.publish("k", "bad-1 next")
		s.start()
		testkit.Equal(s, "parked", s.list(keys.Filter{}, 1).Parked, 1)
		monitor := status.Open(status.Target{Broker: s.broker, Group: "billing"})
		defer monitor.Close()
		m, _, err := skip.Find(s.Context(), monitor.Look, skip.Selector{Key: new("k"), Partition: skip.Any, Offset: skip.Any})
		testkit.Must(s, err)
		testkit.Must(s, monitor.Skip(s.Context(), m.Member, m.Serial))
		settle()
		testkit.Equal(s, "dead letters, and handled", s.letters()+" "+s.doneBodies(), "bad-1 next")
	})
}

func TestEachMemberRepairsItsOwnKeys(t *testing.T) {
	inShop(t, func(s *shop) {
		s.broker = memory.New()
		s.cfg.Broker = s.broker
		testkit.Must(s, s.broker.Ensure(s.Context(), broker.Destination{Name: "orders", Partitions: 4}))
		members := []*testkit.Member{s.start(), s.start()}
		for i := range 20 {
			s.publish(fmt.Sprint("k", i), "bad-1 bad-2")
		}
		settle()
		result := s.apply(s.preview(keys.Request{Action: fleet.DeadLetterFirst, Filter: keys.Filter{Error: "cannot"}}))
		testkit.Equal(s, "keys", result.Keys, 20)
		settle()
		testkit.Equal(s, "both have acted", members[0].DeadLetters() > 0 && members[1].DeadLetters() > 0, true)
		members[0].Stop()
		settle()
		testkit.Equal(s, "dead letters", s.letters(), strings.TrimSpace(strings.Repeat("bad-1 ", 20)))
	})
}

func TestAnUnreadableLogIsNamedAndStopsARepairOfMany(t *testing.T) {
	inShop(t, func(s *shop) {
		s.publish("k", "bad-1")
		s.start().Stop()
		logs, err := s.broker.ParkingLogs(s.Context(), "billing", "orders")
		testkit.Must(s, err)
		last, err := logs[0].Last(s.Context())
		testkit.Must(s, err)
		last.Data[12] ^= 1
		l, err := s.client().List(s.Context(), keys.Filter{}, 1)
		testkit.Must(s, err)
		testkit.Contains(s, text(l.Unreadable), `partition 0 of "orders" cannot be read from "orders.billing.parked"`)
		testkit.Contains(s, s.refusal(keys.Request{Action: fleet.DeadLetterAll, Filter: keys.Filter{Error: "cannot"}}), "would be incomplete")
	})
}

func TestACorrectedBodyKeepsItsKeyAndID(t *testing.T) {
	parkedOrNot(t, func(s *shop) {
		s.cfg.Key, s.cfg.KeySpec = weir.JSONField("k"), "json:k"
		s.cfg.ID, s.cfg.IDSpec = weir.JSONField("id"), "json:id"
		s.cfg.Handler = func(ctx context.Context, m *weir.Message) error {
			if bytes.Contains(m.Value, []byte("bad")) {
				return weir.Permanent(errors.New("it is bad"))
			}
			return s.handle(ctx, m)
		}
		s.publish("", `{"k":4,"id":"a","bad":1}`)
		s.start()
		retry := func(body string) keys.Request {
			return keys.Request{Action: fleet.RetryFirst, Filter: one("4"), Body: []byte(body)}
		}
		for body, want := range map[string]string{
			`{"k":2,"id":"a"}`: "has the key 2 by the members' --key json:k, and the message has 4",
			`{"k":4,"id":"b"}`: "has the id b by the members' --id json:id, and the message has a",
			`{"id":"a"}`:       "has no key",
			`{"k":4}`:          "has no id",
			`text`:             "is not valid JSON",
		} {
			testkit.Contains(s, s.refusal(retry(body)), "nothing was changed", want)
		}
		s.apply(s.preview(retry(`{"k":4.0,"id":"a"}`)))
		testkit.Equal(s, "handled", s.doneBodies(), `{"k":4.0,"id":"a"}`)
	})
}

func TestAKeyThatIsNotFoundMayBeMissingFromAReport(t *testing.T) {
	inShop(t, func(s *shop) {
		s.cfg.NoParking = true
		for i := range 20 {
			s.publish(fmt.Sprint("k", i), "bad")
		}
		s.start()
		_, err := s.client().Show(s.Context(), one("k19"), 1)
		testkit.Contains(s, fmt.Sprint(err), "is not found", "more keys may wait in its memory")
	})
}
