package engine_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
)

func dropKey(key string) func(*weir.Message) (bool, error) {
	return func(m *weir.Message) (bool, error) { return string(m.Key) != key, nil }
}

func TestAFilteredMessageCostsNoCallAndNeedsNoKey(t *testing.T) {
	onEncodedTopic(t, func(s *encodedTopic) {
		s.cfg.Decoder, s.cfg.Key = nil, testkit.EventKey
		s.cfg.Filter = func(m *weir.Message) (bool, error) { return string(m.Key) == "k0", nil }
		msgs, _ := testkit.Events(2, 50)
		s.send(append(msgs, broker.Message{Value: []byte("no key here")})...)
		s.published["k0"] = 50
		m := s.start()
		s.checkAllRanInOrder(m)
		testkit.Equal(s, "calls", len(s.recorder.Attempts()), 50)
		testkit.Equal(s, "filtered", m.Stats().Topics[0].Filtered, 51)
		testkit.Equal(s, "filtered, in status", s.status().Filtered, 51)
		testkit.Equal(s, "dead letters", len(s.letters()), 0)
		m.Stop()
		testkit.Equal(s, "left for the next member", len(testkit.Remaining(s, s.broker, "t", "g")), 0)
	})
}

func TestFilteredMessagesDoNotMakeAnOutageLookLikePoison(t *testing.T) {
	onEncodedTopic(t, func(s *encodedTopic) {
		s.cfg.Filter = dropKey("dropped")
		s.cfg.Handler = func(context.Context, *weir.Message) error { return errNoRule }
		m := s.start()
		for _, key := range strings.Fields("a b c d e f") {
			s.publish(1, 1, key)
			for range 40 {
				s.publish(1, 5, "dropped")
				pass(time.Second)
			}
		}
		testkit.Equal(s, "dead letters", len(s.letters()), 1)
		testkit.Equal(s, "filtered", m.Stats().Topics[0].Filtered, 1200)
	})
}

func TestAFilterThatFailsOnAMessageNeverDropsIt(t *testing.T) {
	onEncodedTopic(t, func(s *encodedTopic) {
		s.cfg.Filter = func(m *weir.Message) (bool, error) {
			switch string(m.Key) {
			case "errs":
				return false, errors.New("no such key: type")
			case "panics":
				panic("boom")
			}
			return false, nil
		}
		s.publish(1, 1, "errs", "panics", "dropped")
		s.start()
		pass(time.Second)
		var got string
		for _, letter := range s.letters() {
			got += testkit.Header(&letter, "weir-error") + " " + string(letter.Value) + "\n"
		}
		testkit.Contains(s, got, "the filter failed: no such key: type "+string(testkit.EncodedEvent(1, "errs", 0).Value), "the filter failed: panic: boom")
	})
}

func TestAFilterThatFailsOnEverythingHoldsTheTopic(t *testing.T) {
	onEncodedTopic(t, func(s *encodedTopic) {
		var mended atomic.Bool
		s.cfg.Filter = func(*weir.Message) (bool, error) {
			if mended.Load() {
				return true, nil
			}
			return false, errors.New("no such key: tpye")
		}
		s.publish(1, 200, "a", "b")
		m := s.start()
		pass(time.Minute)
		s.wantStuck(status.CauseFilterError, "no such key: tpye")
		testkit.Contains(s, m.Log.String(), "the filter fails on too many messages")
		mended.Store(true)
		s.checkAllRanInOrder(m)
		testkit.Equal(s, "dead letters", len(s.letters()), 0)
	})
}

func TestANewFilterDropsParkedMessages(t *testing.T) {
	onEncodedTopic(t, func(s *encodedTopic) {
		s.publish(1, 50, "bad1", "bad2")
		m := s.start()
		pass(5 * time.Second)
		testkit.Equal(s, "parked", m.Sum().ParkedMessages, 100)
		m.Stop()
		s.mended.Store(true)
		s.cfg.Filter = func(m *weir.Message) (bool, error) {
			event := testkit.Parse(m.Value)
			return event.Key == "bad2" && event.Seq%2 == 1, nil
		}
		m = s.start()
		pass(2 * time.Minute)
		testkit.Equal(s, "filtered", m.Stats().Topics[0].Filtered, 75)
		testkit.Equal(s, "done", m.Count(weir.OutcomeDone), 25)
		testkit.Equal(s, "parked keys", m.Stats().Claims[0].ParkedKeys, 0)
		testkit.Equal(s, "held", m.Stats().Claims[0].Held, 0)
	})
}

// A distantClaim is one whose driver takes a round trip for each delivery.
type distantClaim struct{ broker.Claim }

func (c distantClaim) Deliver(msgs []broker.Message) {
	time.Sleep(20 * time.Millisecond)
	c.Claim.Deliver(msgs)
}

func TestCreditFollowsTheRateOfFilteredMessages(t *testing.T) {
	for _, ackTimeout := range []time.Duration{0, time.Hour} {
		onEncodedTopic(t, func(s *encodedTopic) {
			s.cfg.Broker = changedBroker{s.broker, func(sink broker.Sink, info broker.ClaimInfo, source broker.Source) broker.Claim {
				info.AckTimeout = ackTimeout
				return distantClaim{sink.Open(info, source)}
			}}
			s.cfg.Filter = dropKey("dropped")
			s.send(slices.Repeat([]broker.Message{{Key: []byte("dropped")}}, 50_000)...)
			m := s.start()
			m.WaitReady(s)
			pass(time.Second) // With one message for each worker at a time, they would take 15 s.
			testkit.Equal(s, "filtered", m.Stats().Topics[0].Filtered, 50_000)
		})
	}
}

func TestAFilterThatMatchesNothingIsReportedAndIsNoStall(t *testing.T) {
	onEncodedTopic(t, func(s *encodedTopic) {
		s.cfg.Broker = changedBroker{s.broker, func(sink broker.Sink, info broker.ClaimInfo, source broker.Source) broker.Claim {
			return distantClaim{sink.Open(info, source)}
		}}
		s.cfg.Filter, s.cfg.Prefetch = dropKey("dropped"), 2
		s.publish(1, 9000, "dropped")
		m := s.start()
		pass(55 * time.Second)
		testkit.Equal(s, "warnings after 55 s", m.Log.Count("the filter matches nothing"), 0)
		pass(10 * time.Second)
		testkit.Equal(s, "warnings after 65 s", m.Log.Count("the filter matches nothing"), 1)
		testkit.Equal(s, "there is a backlog", m.Sum().Backlog > 0, true)
		testkit.Equal(s, "stalled", m.Stats().Claims[0].Stalled, 0)
		seen := s.status()
		testkit.Equal(s, "verdict", seen.Verdict, status.Healthy)
		testkit.Contains(s, seen.Summary, "the filter has matched nothing")

		s.publish(1, 1, "a")
		pass(time.Minute)
		testkit.Equal(s, "findings after a match", len(s.status().Findings), 0)
	})
}

func TestADebugBundleHasNoBodyFromAFiltersError(t *testing.T) {
	onEncodedTopic(t, func(s *encodedTopic) {
		s.cfg.Filter = func(m *weir.Message) (bool, error) { return false, fmt.Errorf("cannot compare %s", m.Value) }
		s.send(slices.Repeat([]broker.Message{{Value: testkit.Encoded(1, `{"card":"4111 1111"}`)}}, 3)...)
		m := s.start()
		pass(time.Minute)
		bundle := onlyPeer(s.T, s.broker, func(control broker.Control) {
			_, err := fleet.Send(s.Context(), control, fleet.Command{DebugBundles: []string{m.Stats().Fleet.ID}})
			testkit.Must(s, err)
		}).DebugBundle
		events := strings.Join(bundle.Events, "\n")
		testkit.Contains(s, events, "the filter fails on too many messages")
		testkit.Equal(s, "it has the body", strings.Contains(events, "4111 1111"), false)
		testkit.Contains(s, m.Log.String(), "4111 1111")
	})
}

func TestTheFilterDropsNoCorrectionAndLogsAReplayThatItDrops(t *testing.T) {
	onEncodedTopic(t, func(s *encodedTopic) {
		s.cfg.Filter = dropKey("dropped")
		replayed, corrected := droppedByFilter, droppedByFilter
		replayed.Headers = []broker.Header{{Name: broker.HeaderReplays, Value: []byte("1")}}
		corrected.Headers = []broker.Header{{Name: broker.HeaderEdited, Value: []byte("true")}}
		s.send(replayed, droppedByFilter, corrected)
		m := s.start()
		pass(5 * time.Second)
		testkit.Equal(s, "warnings", m.Log.Count("the filter drops a replayed dead letter"), 1)
		testkit.Equal(s, "filtered", m.Stats().Topics[0].Filtered, 2)
		testkit.Contains(s, testkit.Header(&s.letters()[0], "weir-error"), "the filter would drop the message with the corrected body")
	})
}
