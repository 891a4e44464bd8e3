package sched

import "github.com/weir/weir/internal/parking"

// readyLanes has a claim's lanes whose heads can run. Each tenant has a queue, and those take turns. Without
// tenants there is only that of the empty name, which needs no map.
type readyLanes struct {
	count    int
	unnamed  readyQueue
	byTenant map[parking.Text]*readyQueue
	turns    fifo[*readyQueue] // those that have a lane
}

func (r *readyLanes) len() int { return r.count }

func (r *readyLanes) push(l *lane) {
	q := &r.unnamed
	if tenant := l.head.Tenant; tenant != (parking.Text{}) {
		q = r.queueOf(tenant)
	}
	if q.len() == 0 {
		r.turns.push(q)
	}
	q.push(l)
	r.count++
}

func (r *readyLanes) queueOf(tenant parking.Text) *readyQueue {
	q := r.byTenant[tenant]
	if q == nil {
		if r.byTenant == nil {
			r.byTenant = map[parking.Text]*readyQueue{}
		}
		q = &readyQueue{tenant: tenant}
		r.byTenant[tenant] = q
	}
	return q
}

// next returns the queue whose turn it is. There must be a lane.
func (r *readyLanes) next() *readyQueue { return r.turns.first() }

func (r *readyLanes) first() *lane { return r.next().first() }

func (r *readyLanes) pop() *lane {
	l := r.next().pop()
	r.taken()
	return l
}

// taken ends a turn, after a lane has been taken from the next queue.
func (r *readyLanes) taken() {
	r.count--
	if r.turns.len() == 1 && r.count > 0 {
		return
	}
	if q := r.turns.pop(); q.len() > 0 {
		r.turns.push(q)
	} else if q != &r.unnamed {
		delete(r.byTenant, q.tenant)
	}
}

// all yields the lanes, in no useful order.
func (r *readyLanes) all(yield func(*lane) bool) {
	for turn := range r.turns.len() {
		q := r.turns.at(turn)
		for i := range q.inOrder.len() {
			if !yield(q.inOrder.at(i)) {
				return
			}
		}
		for _, item := range q.others.items {
			if !yield(item.value) {
				return
			}
		}
	}
}

func (r *readyLanes) removeIf(drop func(*lane) bool) {
	r.count = 0
	r.turns.removeIf(func(q *readyQueue) bool {
		q.inOrder.removeIf(drop)
		q.others.removeIf(drop)
		r.count += q.len()
		if q.len() == 0 {
			delete(r.byTenant, q.tenant)
		}
		return q.len() == 0
	})
}

// A readyQueue has one tenant's ready lanes, and yields the one with the oldest head first. That keeps
// the unfinished messages close together, and lets a busy key go on at once. Most lanes become ready in
// order of arrival, and need no heap.
type readyQueue struct {
	tenant     parking.Text
	inOrder    fifo[*lane]
	lastSerial int64 // of the head of the last lane in inOrder
	others     heap[*lane]
}

func (q *readyQueue) len() int { return q.inOrder.len() + q.others.len() }

func (q *readyQueue) push(l *lane) {
	serial := l.head.serial
	if serial > q.lastSerial || q.inOrder.len() == 0 {
		q.lastSerial = serial
		q.inOrder.push(l)
	} else {
		q.others.push(serial, l)
	}
}

// heapIsFirst reports whether the oldest head is in others.
func (q *readyQueue) heapIsFirst() bool {
	return q.others.len() > 0 && (q.inOrder.len() == 0 || q.others.firstRank() < q.inOrder.first().head.serial)
}

func (q *readyQueue) first() *lane {
	if q.heapIsFirst() {
		return q.others.first()
	}
	return q.inOrder.first()
}

func (q *readyQueue) pop() *lane {
	if q.heapIsFirst() {
		return q.others.pop()
	}
	return q.inOrder.pop()
}
