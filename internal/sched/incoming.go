package sched

// incoming is the queue in which a claim's delivered messages wait until a worker needs one. Only then
// are they admitted to their lanes. They are younger than any message in a lane, so the delay changes no
// decision. But it keeps the linked structures down to about the size of the worker pool, which fits in
// the processor's cache.
type incoming struct {
	fifo[delivery]
	bytes    int
	lastLane LaneID // of the latest message
}

// A delivery is an Arrival, and when it came.
type delivery struct {
	Arrival
	arrived  Time
	position int64 // buffer.received when it arrived
}

// deliver buffers the messages that have arrived on a claim at a time.
func (s *Scheduler) deliver(c *claim, arrivals []Arrival, at Time) {
	if c.state != active {
		return
	}
	c.crowded = false
	q := &c.incoming
	for _, a := range arrivals {
		q.push(delivery{a, at, s.buffer.received})
		q.bytes += a.Size
		q.lastLane = a.Lane
		c.buffered++
		c.bytes += a.Size
		c.traffic.observe(a.Size)
		s.buffer.add(a.Size)
	}
	// Replays and tenants change the order, so they cannot wait to be admitted until it is their turn.
	areReplays := len(arrivals) > 0 && q.lastLane&ReplayBit != 0
	if areReplays {
		c.replays.delivered = true
		c.replays.until = s.now + replayPatience
	}
	if s.cfg.Tenants || areReplays {
		s.admitAll(c)
	}
	s.touch(c)
	s.offerTurn(c)
}

// awaitsWorker reports whether the claim has messages that may be able to start, and not only ones that
// wait for their keys. It leaves out those that have failed before.
func (c *claim) awaitsWorker() bool { return c.ready.len()+c.incoming.len() > 0 }

// admitUntilReady admits messages until a lane is ready, and reports whether one is.
func (s *Scheduler) admitUntilReady(c *claim) bool {
	for c.ready.len() == 0 && c.incoming.len() > 0 {
		s.admit(c)
	}
	return c.ready.len() > 0
}

// admitAll admits every incoming message, unless it is not yet known which keys are parked.
func (s *Scheduler) admitAll(c *claim) {
	for c.incoming.len() > 0 && c.parking.state != loadingIndex {
		s.admit(c)
	}
}

// newEntry makes the entry for a buffered message.
func (s *Scheduler) newEntry(c *claim, d delivery) *entry {
	s.lastSerial++
	e := s.entries.get()
	e.delivery = d
	e.claim = c
	e.serial = s.lastSerial
	e.attempt = 1
	e.maxBatch = int32(s.cfg.BatchSize)
	if len(c.quarantine.suspects)+len(c.carried) > 0 {
		e.takeFingerprint()
		c.quarantine.screen(e)
		c.restoreCarried(e)
	}
	c.add(e)
	if !c.topic.fields.found && e.Invalid == nil {
		s.confirmFields(c.topic)
	}
	return e
}

// admit moves the oldest incoming message to its lane.
func (s *Scheduler) admit(c *claim) {
	e := s.newEntry(c, c.incoming.pop())
	c.incoming.bytes -= e.Size
	if e.Encoded != nil {
		e.keepEncodedLane(c.partition)
	}
	l := s.laneFor(c.partition, e.Lane)
	e.lane = l
	l.size++
	if l.parked != nil {
		s.follow(l.parked, e)
	} else if isHead := l.append(e); isHead && !l.busy {
		s.advance(l)
	} else if s.cfg.BatchWait > 0 {
		s.countFollower(e)
	}
}
