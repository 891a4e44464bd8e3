package sched

import (
	"time"

	"github.com/weir/weir/broker"
)

const (
	// tick is how often rates are measured and all credit is worked out anew,
	// while anything is buffered.
	tick = 100 * time.Millisecond

	// lookahead is how much work a claim keeps buffered, at its measured rate,
	// to cover the time that the next fetch may take.
	lookahead = time.Second
)

// traffic is the measured rate and size of a claim's messages.
type traffic struct {
	finished int     // messages since the last tick
	rate     float64 // messages a second
	size     int     // of a typical message
}

// observe updates the typical size. It follows a rise faster than a fall, since a guess that is too
// small is the one that costs memory.
func (p *traffic) observe(size int) {
	switch {
	case p.size == 0:
		p.size = size
	case size > p.size:
		p.size += (size - p.size) / 8
	default:
		p.size -= (p.size - size) / 32
	}
}

// measure updates the rate at a tick.
func (p *traffic) measure(elapsed time.Duration) {
	weight := min(1, elapsed.Seconds()/(3*tick).Seconds())
	p.rate += weight * (float64(p.finished)/elapsed.Seconds() - p.rate)
	p.finished = 0
}

// touch has an Update sent for the claim at the end of this Step.
func (s *Scheduler) touch(c *claim) {
	if !c.touched {
		c.touched = true
		s.touched = append(s.touched, c)
	}
}

// sendUpdates tells the driver, for each touched claim, what is settled and what credit it has.
func (s *Scheduler) sendUpdates() {
	full := s.buffer.messages >= s.cfg.MaxMessages || s.buffer.bytes >= s.cfg.MaxBytes
	if full != s.buffer.wasFull {
		s.buffer.wasFull = full
		for _, c := range s.claims {
			s.touch(c)
		}
	}
	for _, c := range s.touched {
		s.fx.Updates = append(s.fx.Updates, Update{Claim: c.id, Settled: c.settled, Credit: s.credit(c)})
		c.settled = c.settled[:0]
		c.touched = false
	}
	clear(s.touched)
	s.touched = s.touched[:0]
}

// credit works out how many messages a claim needs to keep the workers busy, wants to cover the next fetch,
// and may buffer at most.
func (s *Scheduler) credit(c *claim) broker.Credit {
	if c.state != active {
		return broker.Credit{}
	}
	need := c.topic.maxRunning*s.cfg.BatchSize + c.overdueMessages
	isCopying := s.now < c.parking.copyingUntil
	if isCopying {
		need += 2 * s.callLimit(maxCopies) // so that the next call is filled while the last is stored
	}
	unsettled := c.unsettled()
	limit := max(0, s.capacity(c)-c.parking.loaded)
	want := need
	if !c.buffersOnlyWhatRuns() {
		// To buffer more than covers a fetch only costs memory, and keeps
		// messages from other members.
		n := len(s.claims)
		want += min(int(c.traffic.rate*lookahead.Seconds()), s.cfg.MaxMessages/(4*n), s.cfg.MaxBytes/(4*n*s.sizeOf(c)))
	}
	switch {
	case s.starved(c) && unsettled > c.jobs+c.joinedJobs && !s.isAboutToPark(c):
		need = max(need, 2*(unsettled-s.surplusCopies(c)))
	case c.topic.outage:
		need = max(need, c.outageCredit)
	case c.buffersOnlyWhatRuns():
		limit = min(limit, max(want, unsettled))
	case s.cfg.Tenants:
		// Another tenant's message can take its turn only once it has been read.
		need = max(need, limit)
	}
	return broker.Credit{Want: max(want, need), Need: need, Max: limit, Full: s.isFull(c), Parking: s.parksForRoom(c), Copying: isCopying}
}

// isAboutToPark reports whether a claim has a crowd of messages that go to its log once crowdPatience is over.
// A fast source would fill the buffer meanwhile.
func (s *Scheduler) isAboutToPark(c *claim) bool {
	p := &c.parking
	isCrowded := c.unsettled() >= crowd && p.crowding.last > 0 && s.now-p.crowding.last < crowdPatience
	return isCrowded && p.err == nil && s.mayPark(c) && s.roomForKeys() > 0
}

// surplusCopies returns how many messages wait for a parking log that is at work, beyond those of its next two calls.
// They are no reason to read further ahead, or a source that is faster than the log would fill the buffer.
func (s *Scheduler) surplusCopies(c *claim) int {
	if s.now >= c.parking.copyingUntil {
		return 0
	}
	return max(0, c.parking.copies.len()-2*s.callLimit(maxCopies))
}

// parksForRoom reports whether parking can spare a claim a large prefetch. It cannot where
// that is needed to fill the handlers' batches, or to reach other tenants.
func (s *Scheduler) parksForRoom(c *claim) bool {
	p, t := &c.parking, c.topic
	hasFailingKeys := t.retrying > 0 || s.now < p.copyingUntil
	if !hasFailingKeys || t.outage || p.err != nil || !s.mayPark(c) {
		return false
	}
	return t.maxRunning*s.cfg.BatchSize <= crowd/2 && !s.cfg.Tenants
}

// unsettled counts the buffered messages that the driver waits to hear of. It leaves out those from the parking log.
func (c *claim) unsettled() int { return c.buffered - c.parking.loaded }

// isNearlyFull reports whether a claim has used seven eighths of its capacity.
func (s *Scheduler) isNearlyFull(c *claim) bool { return s.capacity(c) <= c.buffered+c.buffered/8 }

// sizeOf returns the size to assume for a claim's next messages.
func (s *Scheduler) sizeOf(c *claim) int {
	if c.traffic.size == 0 {
		return s.cfg.MaxBytes // so one message comes first, to learn from
	}
	return c.traffic.size
}

// isFull reports whether a claim has reached its limit in bytes. It leaves room for the backups of the
// messages that wait for a worker, since all workers may come free at once.
func (s *Scheduler) isFull(c *claim) bool {
	backups := min(c.incoming.bytes, s.cfg.Concurrency*s.cfg.BatchSize*c.traffic.size)
	return s.byteRoom(c) <= backups
}

// byteRoom returns how many more bytes a claim may buffer.
func (s *Scheduler) byteRoom(c *claim) int {
	return room(s.cfg.MaxBytes, s.buffer.bytes, c.bytes, len(s.claims))
}

// capacity returns how many messages a claim may have buffered, including those that it has.
func (s *Scheduler) capacity(c *claim) int {
	n := len(s.claims)
	size := s.sizeOf(c)
	byteRoom := s.byteRoom(c)
	if byteRoom > 0 {
		// A message that finds a worker counts twice at once, for its backup.
		idle := max(0, s.cfg.Concurrency-s.running) * s.cfg.BatchSize
		byteRoom -= min(byteRoom/2, min(idle, byteRoom/size+1)*size)
		byteRoom += size - 1 // any room admits a message, however large
	}
	capacity := max(0, c.buffered+min(room(s.cfg.MaxMessages, s.buffer.messages, c.buffered, n), byteRoom/size))
	if s.cfg.Prefetch > 0 {
		return min(capacity, s.cfg.Prefetch+c.parking.loaded)
	}
	return capacity
}

// starved reports whether workers are idle because c's messages wait for their
// keys, where later messages might not have to, or for later messages to fill their batch.
func (s *Scheduler) starved(c *claim) bool {
	workerIsFree := s.running < s.cfg.Concurrency && c.topic.running < c.topic.maxRunning
	laterOnesMayRun := !c.incoming.lastLane.isPartition() || c.early > 0 || c.topic.fields.held.len() > 0
	if c.unscreened.Messages > 0 {
		return c.unscreened.ReadOn
	}
	return (!c.awaitsWorker() || c.awaitsBatch) && workerIsFree && laterOnesMayRun
}

// room returns how much more one of n claims may take of a resource with this
// limit, when all of them use total and it uses own. Half of the limit is kept
// in equal shares, so that no claim can starve another; the rest goes to
// whichever needs it.
func room(limit, total, own, n int) int {
	share := max(1, limit/(2*n))
	free := limit - total
	return min(free, max(share-own, free-(n-1)*share))
}
