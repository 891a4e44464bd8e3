package sched

import "slices"

// These containers are on the path of every message. They exist because the
// standard ones box their elements, which costs an allocation for each.

// A fifo is a queue in a slice.
type fifo[T comparable] struct {
	items []T
	start int
}

func (q *fifo[T]) len() int { return len(q.items) - q.start }
func (q *fifo[T]) first() T { return q.items[q.start] }

func (q *fifo[T]) at(i int) T { return q.items[q.start+i] }

func (q *fifo[T]) push(v T) {
	if len(q.items) == cap(q.items) && q.start > len(q.items)/2 {
		q.compact()
	}
	q.items = append(q.items, v)
}

func (q *fifo[T]) pop() T {
	var zero T
	v := q.items[q.start]
	q.items[q.start] = zero
	q.start++
	if q.start == len(q.items) {
		q.items = q.items[:0]
		q.start = 0
	}
	return v
}

// take removes the value at index i.
func (q *fifo[T]) take(i int) T {
	v := q.items[q.start+i]
	q.items = slices.Delete(q.items, q.start+i, q.start+i+1)
	return v
}

// compact moves the values to the start of the slice.
func (q *fifo[T]) compact() {
	q.items = slices.Delete(q.items, 0, q.start)
	q.start = 0
}

func (q *fifo[T]) removeIf(drop func(T) bool) {
	q.compact()
	q.items = slices.DeleteFunc(q.items, drop)
}

// A heap yields the value of the lowest rank first.
type heap[T comparable] struct{ items []ranked[T] }

type ranked[T comparable] struct {
	rank  int64
	value T
}

func (h *heap[T]) len() int         { return len(h.items) }
func (h *heap[T]) first() T         { return h.items[0].value }
func (h *heap[T]) firstRank() int64 { return h.items[0].rank }

// due returns the first rank as a time, or Never.
func (h *heap[T]) due() Time {
	if len(h.items) == 0 {
		return Never
	}
	return Time(h.firstRank())
}

func (h *heap[T]) push(rank int64, v T) {
	h.items = append(h.items, ranked[T]{})
	i := len(h.items) - 1
	for ; i > 0 && h.items[(i-1)/2].rank > rank; i = (i - 1) / 2 {
		h.items[i] = h.items[(i-1)/2]
	}
	h.items[i] = ranked[T]{rank, v}
}

func (h *heap[T]) pop() T {
	top := h.items[0].value
	n := len(h.items) - 1
	last := h.items[n]
	h.items[n] = ranked[T]{}
	h.items = h.items[:n]
	if n == 0 {
		return top
	}
	i := 0
	for child := 1; child < n; child = 2*i + 1 {
		if child+1 < n && h.items[child+1].rank < h.items[child].rank {
			child++
		}
		if h.items[child].rank >= last.rank {
			break
		}
		h.items[i] = h.items[child]
		i = child
	}
	h.items[i] = last
	return top
}

func (h *heap[T]) removeIf(drop func(T) bool) {
	old := h.items
	h.items = nil
	for _, item := range old {
		if !drop(item.value) {
			h.push(item.rank, item.value)
		}
	}
}

// A pool keeps cleared values for reuse. It never holds more than were once in
// use together, which the buffer's limits bound.
type pool[T entry | lane | Job] struct{ free []*T }

func (p *pool[T]) put(v *T) { p.free = append(p.free, v) }

func (p *pool[T]) get() *T {
	n := len(p.free) - 1
	if n < 0 {
		return new(T)
	}
	v := p.free[n]
	p.free[n] = nil
	p.free = p.free[:n]
	return v
}
