package oncall

import (
	"sync"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// ReplayBesideAReader replays while somebody reads the dead letters for longer than another reader would wait.
func (s *Shop) ReplayBesideAReader() {
	t := s.T
	s.Publish(Orders(3, 3, Order{Status: 422})...)
	s.Member("one")
	s.AwaitDeadLetters(3)
	destination := JSON[status.Status](s, "status").Topics[0].DeadLetter

	store := s.target.Open(t).(ops.DeadLetterStore)
	mayEnd, isReading, ended := make(chan struct{}), make(chan struct{}, 3), make(chan error, 1)
	letEnd := sync.OnceFunc(func() { close(mayEnd) })
	defer letEnd()
	go func() {
		ended <- store.ReadDeadLetters(t.Context(), destination, func(*broker.Message) error {
			isReading <- struct{}{}
			<-mayEnd
			return nil
		})
	}()
	testkit.Wait(t, "the reader to have a letter", func() bool { return len(isReading) > 0 })

	replay := harness.Weir(t, "dlq", "replay", "--yes", "--topic", s.Topic, "--group", s.Topic)
	testkit.Wait(t, "the replay to end, or to say that it waits", func() bool { return replay.Exited() || replay.Log.Has("Waiting for") })
	letEnd()
	testkit.Must(t, <-ended)
	testkit.Equal(t, "the replay's exit code", replay.Wait(t), 0)
	s.awaitDone(3)
}
