package engine

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/broker"
)

// Decoding may cost several times as much as all else that is done with a message, and Kafka's driver delivers every
// partition from one goroutine. So a batch that takes long enough is screened by several goroutines.

const (
	// maxScreeners is the most goroutines that screen one batch. Each may pass the room by one message.
	maxScreeners = 4

	// workPerScreener is the least work for which one more goroutine is worth waking.
	workPerScreener = 50 * time.Microsecond
)

// screeningCost is what a message of the last batch took to screen.
type screeningCost struct{ nanoseconds, bytes atomic.Int64 }

// screenersFor returns how many goroutines should screen n messages, for which there is room in so many bytes.
func (c *screeningCost) screenersFor(n, room int) int {
	byTime := int(c.nanoseconds.Load() * int64(n) / int64(workPerScreener))
	byRoom := room / max(1, int(c.bytes.Load()))
	if most := min(byTime, byRoom, n, maxScreeners); most > 1 {
		return min(most, runtime.GOMAXPROCS(0))
	}
	return 1
}

// A screeningRun screens the first of some messages, until one has an error or the room is used up. Its goroutines
// take one message at a time, in order, and finish each that they take. So the results have no gap.
type screeningRun struct {
	at    func(i int) *broker.Message
	count int

	taken   atomic.Int64
	room    atomic.Int64
	stopped atomic.Bool
	helpers sync.WaitGroup

	results [maxScreened]screened
}

var screeningRuns = sync.Pool{New: func() any { return new(screeningRun) }}

// addReady screens the messages that at gives from b.count() up to n, and adds them to b as far as there is room.
// It stops before one that needs a schema fetched or has an error, and reports whether it did.
func (in *intake) addReady(b *screenedBatch, room, n int, at func(i int) *broker.Message) (isStopped bool) {
	first := b.count()
	room = min(room, maxScreenedBytes) - b.bytes
	count := min(n, maxScreened) - first
	if room <= 0 || count <= 0 {
		return false
	}

	r := screeningRuns.Get().(*screeningRun)
	defer screeningRuns.Put(r)
	results := r.screen(in, room, count, func(i int) *broker.Message { return at(first + i) })
	defer clear(results)
	for i := range results {
		if results[i].err != nil {
			return true
		}
		in.add(b, &results[i], at(first+i))
	}
	return false
}

// screen returns the results for the first of count messages. There is at least one.
func (r *screeningRun) screen(in *intake, room, count int, at func(i int) *broker.Message) []screened {
	r.at = at
	r.count = count
	r.taken.Store(0)
	r.room.Store(int64(room))
	r.stopped.Store(false)
	for range in.cost.screenersFor(count, room) - 1 {
		r.helpers.Go(func() { r.work(in) })
	}
	began := time.Now()
	own := r.work(in)
	took := time.Since(began)
	r.helpers.Wait()
	r.at = nil

	done := min(int(r.taken.Load()), count)
	if own > 0 {
		in.cost.nanoseconds.Store(int64(took) / int64(own))
	}
	in.cost.bytes.Store((int64(room) - r.room.Load()) / int64(done))
	return r.results[:done]
}

// work screens messages until the run is over, and returns how many it has screened.
func (r *screeningRun) work(in *intake) (screened int) {
	for !r.stopped.Load() {
		i := int(r.taken.Add(1)) - 1
		if i >= r.count {
			break
		}
		x := &r.results[i]
		in.screen(in.noWait, r.at(i), x)
		screened++
		isFull := x.verdict != dropped && r.room.Add(-int64(x.size())) <= 0
		if isFull || x.err != nil {
			r.stopped.Store(true)
		}
	}
	return screened
}
