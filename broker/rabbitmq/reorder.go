package rabbitmq

import (
	"cmp"
	"slices"
	"time"

	"github.com/weir/weir/broker"
)

const (
	// reorderPatience is how long to wait for a message that the queue had
	// counted. It may have expired since.
	reorderPatience = 3 * time.Second

	minReorderStep   = 64
	reorderStepBytes = 16 << 20
)

// A reorder restores the order of the messages that came back to a quorum queue.
//
// The queue keeps them in a list of their own, serves it first, and appends to
// it. If a consumer takes part of that list and ends, its part goes behind the
// rest. But an earlier message has then been returned more often than any later
// one that is now ahead of it. So a claim first takes the whole list, which is
// no longer than its last owner's window, and sorts it by that count.
type reorder struct {
	waiting int // messages in the queue when the claim began
	returns map[int64]int64
	bytes   int
	fresh   bool // a message has come that was never returned
	last    time.Time
}

func (r *reorder) add(m *broker.Message, returns int64) {
	if r.fresh = r.fresh || returns == 0; r.fresh {
		return
	}
	if r.returns == nil {
		r.returns = map[int64]int64{}
	}
	r.returns[m.Receipt] = returns
	r.bytes += m.Size()
	r.last = time.Now()
}

func (r *reorder) complete() bool {
	n := len(r.returns)
	return r.fresh || n == 0 || n >= r.waiting || time.Since(r.last) >= reorderPatience
}

// step is the next window. The length of the list is not known, and whatever is
// taken beyond it adds to the next owner's.
func (r *reorder) step() int {
	n := len(r.returns)
	return max(1, min(max(minReorderStep, n/2), reorderStepBytes/(r.bytes/n)))
}

func (r *reorder) sort(msgs []broker.Message) {
	if len(r.returns) > 0 {
		slices.SortStableFunc(msgs, func(a, b broker.Message) int {
			return cmp.Compare(r.returns[b.Receipt], r.returns[a.Receipt])
		})
	}
}
