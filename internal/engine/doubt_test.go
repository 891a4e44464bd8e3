package engine_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/ops/skip"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
)

// These tests mix messages that pass the decoder and the filter with messages that do not.

var (
	passes          = broker.Message{Key: []byte("passes"), Value: testkit.Encoded(1, "{}")}
	droppedByFilter = broker.Message{Key: []byte("dropped"), Value: testkit.Encoded(1, "{}")}
	meetsTypo       = broker.Message{Key: []byte("errs"), Value: testkit.Encoded(1, "{}")}
	undecodable     = broker.Message{Key: []byte("unknown"), Value: testkit.Encoded(testkit.UnknownSchema, "{}")}
	tombstone       = broker.Message{Key: []byte("deleted")}
)

func times(n int, msgs ...broker.Message) []broker.Message { return slices.Repeat(msgs, n) }

func filterWithTypo(m *weir.Message) (bool, error) {
	if string(m.Key) == "errs" {
		return false, errors.New("no such key: opp")
	}
	return string(m.Key) != "dropped", nil
}

// atEachStage runs a test with a message that the filter fails on, and with one that cannot be decoded.
func atEachStage(t *testing.T, test func(s *encodedTopic, bad broker.Message, cause status.Cause)) {
	for cause, bad := range map[status.Cause]broker.Message{status.CauseFilterError: meetsTypo, status.CauseUndecodable: undecodable} {
		t.Run(string(cause), func(t *testing.T) {
			onEncodedTopic(t, func(s *encodedTopic) {
				s.cfg.Filter = filterWithTypo
				test(s, bad, cause)
			})
		})
	}
}

func TestATombstoneDoesNotShowThatTheFilterWorks(t *testing.T) {
	for _, upserts := range []int{3, 1000} {
		onEncodedTopic(t, func(s *encodedTopic) {
			s.cfg.Filter = filterWithTypo
			s.send(slices.Concat(times(upserts, meetsTypo), times(50, tombstone))...)
			m := s.start()
			pass(time.Minute)
			testkit.Equal(s, "dead letters", len(s.letters()), 0)
			testkit.Equal(s, "tombstones that have passed the upserts", m.Count(weir.OutcomeDone), 0)
			s.wantStuck(status.CauseFilterError, "no such key: opp")
		})
	}
}

func TestATopicWithNoBodiesIsNotHeldByAFewErrorsOfTheFilter(t *testing.T) {
	onEncodedTopic(t, func(s *encodedTopic) {
		s.cfg.Filter = filterWithTypo
		s.send(slices.Concat(times(3, broker.Message{Key: meetsTypo.Key}), times(1, tombstone))...)
		s.start()
		pass(time.Second)
		testkit.Equal(s, "dead letters", len(s.letters()), 3)
	})
}

func TestAFewSuccessesAllowNoFloodOfDeadLetters(t *testing.T) {
	for name, c := range map[string]struct {
		traffic func(bad broker.Message) []broker.Message
		pause   time.Duration // between two messages
		most    int
	}{
		"one passes behind a run": {func(bad broker.Message) []broker.Message { return append(times(1000, bad), passes) }, 0, 0},
		"every other one passes":  {func(bad broker.Message) []broker.Message { return times(1000, bad, passes) }, 0, 11},
		"most are dropped": {func(bad broker.Message) []broker.Message {
			return times(1000, bad, droppedByFilter, droppedByFilter, droppedByFilter)
		}, 0, 15},
		"a quiet topic": {func(bad broker.Message) []broker.Message { return times(50, bad, passes) }, 20 * time.Second, 11},
	} {
		t.Run(name, func(t *testing.T) {
			atEachStage(t, func(s *encodedTopic, bad broker.Message, cause status.Cause) {
				s.start()
				for _, m := range c.traffic(bad) {
					s.send(m)
					if c.pause > 0 {
						pass(c.pause)
					}
				}
				pass(10 * time.Minute)
				if n := len(s.letters()); n > c.most {
					s.Errorf("there are %d dead letters, and should be at most %d", n, c.most)
				}
				s.wantStuck(cause, "too many")
			})
		})
	}
}

func TestBadMessagesAmongManyGoodOnesBecomeDeadLetters(t *testing.T) {
	atEachStage(t, func(s *encodedTopic, bad broker.Message, _ status.Cause) {
		s.send(times(100, append(times(19, droppedByFilter), bad)...)...)
		s.send(slices.Concat(times(100, bad), times(1500, passes))...)
		m := s.start()
		pass(10 * time.Second)
		testkit.Equal(s, "dead letters", len(s.letters()), 200)
		testkit.Equal(s, "done", m.Count(weir.OutcomeDone), 1500)
	})
}

func TestAParkedMessageEarnsOnceHoweverOftenItIsLoaded(t *testing.T) {
	onEncodedTopic(t, func(s *encodedTopic) {
		s.publish(1, 60, "bad")
		m := s.start()
		pass(5 * time.Second)
		m.Stop()
		s.mended.Store(true)
		s.cfg.Filter = func(m *weir.Message) (bool, error) {
			if testkit.Parse(m.Value).Seq%2 == 0 {
				return false, errors.New("no such key: opp")
			}
			return true, nil
		}
		s.start()
		pass(10 * time.Minute)
		if n := len(s.letters()); n > 13 {
			s.Errorf("there are %d dead letters", n)
		}
		s.wantStuck(status.CauseFilterError, "no such key: opp")
	})
}

func TestAnOperatorCanEndAHoldOnBadMessagesAmongGoodOnes(t *testing.T) {
	atEachStage(t, func(s *encodedTopic, bad broker.Message, cause status.Cause) {
		s.cfg.MaxBufferedMessages = 200
		s.send(times(500, bad, passes)...)
		m := s.start()
		pass(time.Minute)
		monitor := status.Open(status.Target{Broker: s.broker, Group: "g"})
		defer monitor.Close()
		holds, err := skip.FindHolds(s.Context(), monitor)
		testkit.Must(s, err)
		testkit.Must(s, holds[0].End(s.Context(), monitor))
		pass(5 * time.Second)
		testkit.Equal(s, "dead letters", len(s.letters()), 500)
		testkit.Equal(s, "done", m.Count(weir.OutcomeDone), 500)

		s.send(slices.Concat(times(100, passes), times(50, bad))...)
		pass(time.Minute)
		testkit.Equal(s, "dead letters, once the budget has been full again", len(s.letters()), 500)
		s.wantStuck(cause, "too many")
	})
}
