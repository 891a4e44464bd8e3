package engine_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/ops/skip"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
)

// These tests have a decoder or a filter together with commands, and with other members.

func (s *encodedTopic) command(mode fleet.Mode) {
	s.Helper()
	_, err := fleet.Send(s.Context(), s.broker.Control("g", ""), fleet.Command{Mode: mode})
	testkit.Must(s, err)
	pass(time.Second)
}

// A pause is what an operator reaches for when a filter drops what it should not.
func TestAPausedMemberDropsNothing(t *testing.T) {
	onEncodedTopic(t, func(s *encodedTopic) {
		s.cfg.Filter = dropKey("dropped")
		m := s.start()
		pass(time.Second)
		s.command(fleet.Pause)
		s.publish(1, 500, "dropped")
		pass(time.Minute)
		testkit.Equal(s, "filtered in the pause", m.Stats().Topics[0].Filtered, 0)
		m.Stop()
		m = s.start()
		pass(time.Minute)
		testkit.Equal(s, "backlog after a restart in the pause", m.Sum().Backlog, 500)
		testkit.Equal(s, "verdict", s.status().Verdict, status.Paused)

		s.command(fleet.Run)
		testkit.Equal(s, "filtered after the pause", m.Stats().Topics[0].Filtered, 500)
	})
}

func TestAPausedMemberDropsNoParkedMessage(t *testing.T) {
	onEncodedTopic(t, func(s *encodedTopic) {
		s.publish(1, 50, "bad")
		m := s.start()
		pass(5 * time.Second)
		s.command(fleet.Pause)
		m.Stop()
		s.cfg.Filter = dropKey("bad")
		m = s.start()
		pass(5 * time.Minute)
		testkit.Equal(s, "parked in the pause", m.Sum().ParkedMessages, 50)

		s.command(fleet.Run)
		pass(time.Second)
		testkit.Equal(s, "filtered after the pause", m.Stats().Topics[0].Filtered, 50)
		testkit.Equal(s, "left", m.Sum(), weir.ClaimStats{})
	})
}

// keepPublishing sends an event for each of 12 keys every 100 ms, for a time.
func (s *encodedTopic) keepPublishing(d time.Duration) {
	var keys []string
	for i := range 12 {
		keys = append(keys, fmt.Sprint("k", i))
	}
	for range d / (100 * time.Millisecond) {
		s.publish(1, 1, keys...)
		pass(100 * time.Millisecond)
	}
}

// usePartitions gives the topic a new broker, on which it has n partitions.
func (s *encodedTopic) usePartitions(n int) {
	s.broker = memory.New()
	s.cfg.Broker = s.broker
	testkit.Must(s, s.broker.Ensure(s.Context(), broker.Destination{Name: "t", Partitions: n}))
}

func TestAMemberThatAloneCannotScreenHandsItsWorkBack(t *testing.T) {
	failingFilter := func(*weir.Message) (bool, error) { return false, errors.New("no such key: tpye") }
	for name, c := range map[string]struct {
		partitions int
		state      testkit.RegistryState
		filter     func(*weir.Message) (bool, error)
	}{
		"its registry is away":  {4, testkit.RegistryDown, nil},
		"its registry hangs":    {4, testkit.RegistryHangs, nil},
		"its registry is wrong": {4, testkit.RegistryWrong, nil},
		"its filter fails":      {4, testkit.RegistryUp, failingFilter},
		"its peer is idle":      {1, testkit.RegistryDown, nil},
	} {
		t.Run(name, func(t *testing.T) {
			onEncodedTopic(t, func(s *encodedTopic) {
				s.usePartitions(c.partitions)
				sound := s.cfg
				s.useRegistry(c.state)
				s.cfg.Filter = c.filter
				useless := s.start()
				pass(time.Second)
				peer := testkit.Start(s, sound)
				pass(5 * time.Second)
				testkit.Equal(s, "it has work", len(useless.Stats().Claims) > 0, true)

				s.keepPublishing(10 * time.Second)
				testkit.Equal(s, "the peer's partitions after 10 s", len(peer.Stats().Claims), c.partitions)
				testkit.Contains(s, useless.Log.String(), "ghost: this member cannot decode or filter")
				seen := s.status()
				testkit.Equal(s, "cause", seen.Cause, status.CauseGhost)
				if c.state == testkit.RegistryDown {
					testkit.Contains(s, seen.Summary, "connection refused")
				}

				s.keepPublishing(time.Minute)
				useless.Stop()
				s.checkAllRanInOrder(peer)
				testkit.Equal(s, "dead letters", len(s.letters()), 0)
			})
		})
	}
}

func TestMembersKeepTheirWorkWhileTheRegistryIsAwayForAll(t *testing.T) {
	onEncodedTopic(t, func(s *encodedTopic) {
		s.usePartitions(4)
		s.decoder.Set(testkit.RegistryDown)
		a, b := s.start(), s.start()
		pass(5 * time.Second)
		s.keepPublishing(time.Minute)
		s.wantStuck(status.CauseRegistry, "(and 1 more)")
		s.decoder.Set(testkit.RegistryUp)
		s.keepPublishing(20 * time.Second)
		s.checkAllRanInOrder(a)
		testkit.Equal(s, "handovers", a.Log.Count("ghost")+b.Log.Count("ghost"), 0)
	})
}

func TestAnOperatorCanEndAHoldThatIsLongerThanTheBuffer(t *testing.T) {
	for name, bad := range map[string]broker.Message{
		"undecodable":      {Value: testkit.Encoded(testkit.UnknownSchema, "{}")},
		"the filter fails": {Key: []byte("errs"), Value: testkit.Encoded(1, "{}")},
	} {
		t.Run(name, func(t *testing.T) {
			onEncodedTopic(t, func(s *encodedTopic) {
				s.cfg.MaxBufferedMessages = 50
				s.cfg.Filter = func(m *weir.Message) (bool, error) {
					if string(m.Key) == "errs" {
						return false, errors.New("no such key: type")
					}
					return true, nil
				}
				run := slices.Repeat([]broker.Message{bad}, 500)
				s.send(run...)
				s.publish(1, 10, "a")
				m := s.start()
				pass(time.Minute)
				testkit.Equal(s, "dead letters in the hold", len(s.letters()), 0)

				monitor := status.Open(status.Target{Broker: s.broker, Group: "g"})
				defer monitor.Close()
				holds, err := skip.FindHolds(s.Context(), monitor)
				testkit.Must(s, err)
				testkit.Must(s, holds[0].End(s.Context(), monitor))
				pass(2 * time.Second)
				testkit.Equal(s, "done", s.recorder.Done(), 10)
				s.checkAllRanInOrder(m)
				testkit.Equal(s, "dead letters", len(s.letters()), 500)

				s.send(run...)
				pass(time.Minute)
				testkit.Must(s, holds[0].End(s.Context(), monitor))
				pass(time.Minute)
				testkit.Equal(s, "dead letters, after the same command in another hold", len(s.letters()), 500)
			})
		})
	}
}

func TestMessagesThatWaitForTheRegistryCannotBeSkipped(t *testing.T) {
	onEncodedTopic(t, func(s *encodedTopic) {
		s.decoder.Set(testkit.RegistryDown)
		s.publish(1, 10, "a")
		s.start()
		pass(time.Minute)
		monitor := status.Open(status.Target{Broker: s.broker, Group: "g"})
		defer monitor.Close()
		_, err := skip.FindHolds(s.Context(), monitor)
		testkit.Contains(s, fmt.Sprint(err), "cannot be skipped")
	})
}
