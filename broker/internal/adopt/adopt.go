// Package adopt finishes the parked messages of members that have left a shared queue.
//
// Where members share a queue, each holds a numbered lock, and each number has a parking log. A new member takes the
// lowest free number, and that log with it. When the group shrinks, some numbers stay free. So every member looks for a
// free number whose log has parked keys, and adopts it: it takes that lock too, and opens a further claim that has the
// log and no messages of its own. It lets go when the log is empty.
package adopt

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/weir/weir/internal/base/pause"
)

const (
	// Grace is how long a number must have been free before it is adopted. A member that is only restarting takes
	// it in that time, and so does a new member for which an adopter has made way.
	Grace = 7 * time.Second

	// A member looks at all numbers once in lookInterval. In a large group it takes lookPerNumber for each, so that
	// the group's calls do not grow with the square of its size.
	lookInterval  = time.Second
	lookPerNumber = 250 * time.Millisecond

	// recheckInterval is how long a free number's log is believed to stay empty. Only a member that comes and goes
	// between two looks can change it.
	recheckInterval = 5 * time.Minute

	// partitionStep is more than the partitions that a queue and its side queues have.
	partitionStep = 1000
)

// Numbers are the numbered locks and logs of one queue, as a driver reaches them. They begin at 1.
// Calls may overlap, and return soon after ctx ends.
type Numbers interface {
	// Highest returns the highest number that may have a log, or zero. It is called at each look.
	Highest(ctx context.Context) (int, error)

	// IsFree reports whether a number's lock seems to have no holder.
	IsFree(ctx context.Context, n int) (bool, error)

	// HasParked reports whether a number's log has parked keys. It is also called while the number is adopted, so it must
	// not use the value that the claim has. An answer that is a moment old does no harm.
	HasParked(ctx context.Context, n int) (bool, error)

	// Hold tries once to take a number's lock, and returns nil if another has it. With the lock it opens a claim that has
	// the number's log, its marker and the partition that Partition gives. It keeps that confirmed until it has ended.
	//
	// It revokes the claim when ctx ends, and when it learns that a new member can get no other lock.
	Hold(ctx context.Context, n int) error
}

// Partition returns the partition of the claim on an adopted number. It differs from that of all other claims on the topic.
func Partition(ofQueue int32, n int) int32 { return int32(n)*partitionStep + ofQueue }

// An adopter is what a member knows of a queue's numbers.
type adopter struct {
	Numbers
	log     *slog.Logger
	states  map[int]*state
	holding sync.WaitGroup
}

// A state is what the latest looks have shown of one number.
type state struct {
	freeSince time.Time // zero while its lock is held
	emptyAt   time.Time // when its log was last found empty, since it became free

	// While the number is adopted, release ends that, and released is closed once it has ended.
	release  context.CancelFunc
	released chan struct{}
}

// Run adopts numbers until ctx ends, and returns once it has let go of them all.
func Run(ctx context.Context, numbers Numbers, log *slog.Logger) {
	a := &adopter{Numbers: numbers, log: log, states: map[int]*state{}}
	defer a.holding.Wait()
	failing := false
	for pause.For(ctx, max(lookInterval, time.Duration(len(a.states))*lookPerNumber)) {
		err := a.lookAtAll(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			log.Warn("cannot look for parked messages of members that have left; weir tries again", "error", err)
		}
		failing = err != nil
	}
}

// lookAtAll looks at each number, and returns the last error. One number that fails does not hold up the others.
func (a *adopter) lookAtAll(ctx context.Context) error {
	highest, err := a.Highest(ctx)
	for n := len(a.states) + 1; n <= highest; n++ {
		a.states[n] = &state{}
	}
	for n := 1; n <= len(a.states); n++ {
		if failure := a.look(ctx, n, a.states[n]); failure != nil {
			err = failure
		}
	}
	return err
}

// look adopts or releases a number, if that is due.
func (a *adopter) look(ctx context.Context, n int, s *state) error {
	if s.release != nil {
		return a.releaseIfEmpty(ctx, n, s)
	}
	free, err := a.IsFree(ctx, n)
	if err != nil || !free {
		*s = state{}
		return err
	}
	if s.freeSince.IsZero() {
		s.freeSince = time.Now()
	}
	if time.Since(s.freeSince) < Grace || time.Since(s.emptyAt) < recheckInterval {
		return nil
	}
	parked, err := a.HasParked(ctx, n)
	switch {
	case err != nil:
		*s = state{}
	case parked:
		a.adopt(ctx, n, s)
	default:
		s.emptyAt = time.Now()
	}
	return err
}

// adopt holds a number in the background.
func (a *adopter) adopt(ctx context.Context, n int, s *state) {
	held, release := context.WithCancel(ctx)
	released := make(chan struct{})
	*s = state{release: release, released: released}
	a.holding.Go(func() {
		defer close(released)
		defer release()
		if err := a.Hold(held, n); err != nil && held.Err() == nil {
			a.log.Warn("cannot finish the parked messages of a member that has left; weir tries again", "number", n, "error", err)
		}
	})
}

// releaseIfEmpty lets go of an adopted number whose log is empty. Once a number is let go, for any reason, it counts
// as newly free. So its log is read once more, and whatever was parked during the drain is found.
func (a *adopter) releaseIfEmpty(ctx context.Context, n int, s *state) error {
	select {
	case <-s.released:
		*s = state{}
		return nil
	default:
	}
	parked, err := a.HasParked(ctx, n)
	if err == nil && !parked {
		s.release()
	}
	return err
}
