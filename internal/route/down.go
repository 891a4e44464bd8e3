package route

import (
	"errors"
	"fmt"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/sched"
)

const (
	// downAfter is how many different messages must fail or be postponed, with no success between them, before their
	// route is down. It is less than the scheduler's count for an outage, so that the route is blamed before the topic.
	downAfter = 8

	// A quiet route may never have so many. People are told that it is down once seemsDownAfter
	// messages have had setbacks, or its service has been away, and none has succeeded for seemsDownPatience.
	seemsDownAfter    = 2
	seemsDownPatience = 3 * time.Second

	// The wait from a probe's answer to the next probe doubles from the first to the second.
	minProbeWait = 20 * time.Millisecond
	maxProbeWait = time.Second

	// probePatience is how long a probe that has no answer keeps the next from starting.
	probePatience = 10 * time.Second

	// maxKnown is how many messages a breaker remembers. It forgets them all when it has more.
	maxKnown = 1 << 14
)

var (
	errNotCalled = fmt.Errorf("%w with no call, since the route is down", weir.Postpone(0))

	seed = maphash.MakeSeed()
)

// A breaker knows whether a route is down, and then lets only single probes through to its service.
type breaker struct {
	down atomic.Bool // it changes under mu

	mu           sync.Mutex
	setbacks     int             // how many messages have first failed or been postponed since the last success
	known        map[uint64]bool // the messages that have ever been counted, so that the retries of bad ones do not add up
	isAway       bool            // the last call did not reach the service
	failingSince time.Time       // the first setback since the last success, or zero
	nextProbe    time.Time
	probeWait    time.Duration
}

// admits reports whether a route that is down may be called now, as a probe.
func (b *breaker) admits() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if now.Before(b.nextProbe) {
		return false
	}
	b.nextProbe = now.Add(probePatience)
	b.probeWait = min(2*b.probeWait, maxProbeWait)
	return true
}

// record takes the handler's error for a message, and reports whether the route has gone down or come back with that.
func (b *breaker) record(m *weir.Message, err error) (changed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.isAway = errors.Is(err, member.ErrHandlerAway)
	if err == nil {
		b.setbacks = 0
		b.failingSince = time.Time{}
		return b.down.Swap(false)
	}
	outcome := weir.OutcomeOf(err)
	isSetback := outcome == weir.OutcomeFailed || outcome == weir.OutcomePostponed && !errors.Is(err, sched.ErrScheduled)
	if isSetback && b.failingSince.IsZero() {
		b.failingSince = time.Now()
	}
	if isSetback && b.learn(m) {
		b.setbacks++
	}
	changed = b.setbacks >= downAfter && !b.down.Swap(true)
	if changed {
		b.probeWait = minProbeWait
	}
	b.nextProbe = time.Now().Add(b.probeWait)
	return changed
}

// seemsDown reports whether people should be told that the route is down.
func (b *breaker) seemsDown() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.down.Load() || (b.isAway || b.setbacks >= seemsDownAfter) && time.Since(b.failingSince) >= seemsDownPatience
}

// learn remembers a message, and reports whether it is new. On a queue only its id or its content tells it from others.
func (b *breaker) learn(m *weir.Message) (isNew bool) {
	type identity struct {
		topic, id  string
		partition  int32
		offset     int64
		key, value uint64
	}
	hash := maphash.Comparable(seed, identity{m.Topic, m.ID, m.Partition, m.Offset, maphash.Bytes(seed, m.Key), maphash.Bytes(seed, m.Value)})
	if b.known[hash] {
		return false
	}
	if b.known == nil || len(b.known) >= maxKnown {
		b.known = map[uint64]bool{}
	}
	b.known[hash] = true
	return true
}
