package sched

// Delivered messages first wait in a plain queue, and are admitted to their
// lanes only when a worker needs one. They are younger than any message in a
// lane, so that changes no decision. But it keeps the linked structures down to
// about the size of the worker pool, which fits in the processor's cache.
type incoming struct {
	fifo[waiting]
	bytes    int
	lastLane LaneID
}

type waiting struct {
	Arrival
	arrived Time
	mark    int64 // buffer.received when it arrived
}

func (s *Scheduler) deliver(c *claim, arrivals []Arrival) {
	if c.state != active {
		return
	}
	c.crowded = false
	q := &c.incoming
	for _, a := range arrivals {
		q.push(waiting{a, s.now, s.buffer.received})
		q.bytes, q.lastLane = q.bytes+a.Size, a.Lane
		c.held, c.bytes = c.held+1, c.bytes+a.Size
		c.pace.observe(a.Size)
		s.buffer.add(a.Size)
	}
	s.touch(c)
	s.offerTurn(c)
}

// hasReady admits messages until a lane is ready, and reports whether one is.
func (s *Scheduler) hasReady(c *claim) bool {
	for c.ready.len() == 0 && c.incoming.len() > 0 {
		s.admit(c)
	}
	return c.ready.len() > 0
}

// admit moves the oldest waiting message to its lane.
func (s *Scheduler) admit(c *claim) {
	s.admitted++
	e := s.entries.get()
	e.waiting = c.incoming.pop()
	c.incoming.bytes -= e.Size
	e.claim, e.seq, e.attempt, e.maxBatch = c, s.admitted, 1, int32(s.cfg.BatchSize)
	if len(c.quarantine.suspects)+len(c.carried) > 0 {
		e.identify()
		c.quarantine.screen(e)
		c.recall(e)
	}
	c.add(e)
	if t := c.topic; !t.fieldsFound && e.Invalid == nil {
		s.endDoubt(t)
	}

	l := s.laneFor(c.partition, e.Lane)
	e.lane = l
	l.size++
	if l.head != nil {
		l.tail.next, l.tail = e, e
		return
	}
	l.head, l.tail = e, e
	if !l.busy {
		s.advance(l)
	}
}
