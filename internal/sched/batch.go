package sched

// A batch is made of stretches, and a stretch is the first few messages of one lane. A batch has either
// PartitionLanes only, and is then a run, or none of them. Under Config.BatchWait it takes lanes from
// all the claims of a topic, and otherwise from one. batchwait.go says when a batch starts.

// A batchBuilder is a job to which messages are being added.
type batchBuilder struct {
	job  *Job
	size int // the most messages that the job may have
}

// fits reports whether e may be the next message of a batch that has one already.
func (s *Scheduler) fits(b *batchBuilder, e *entry) bool {
	hasRoom := len(b.job.Items) < min(b.size, int(e.maxBatch)) && b.job.backupBytes+e.Size <= s.cfg.BatchBytes
	return hasRoom && e.deadLetter == nil && e.Invalid == nil && !e.mustRunAlone()
}

// fillBatch adds what may run with the job's one message, up to size messages in all.
func (s *Scheduler) fillBatch(job *Job, size int) {
	first := job.Items[0].entry
	b := batchBuilder{job: job, size: min(size, int(first.maxBatch))}
	s.addFollowers(&b, first)
	s.addLanes(&b, job.claim, nil)
	if s.cfg.BatchWait > 0 && !job.claim.quarantine.inForce() {
		s.addOtherClaims(&b)
	}
}

// addOtherClaims adds lanes from the other claims of the job's topic. It leaves out those in
// quarantine, since only its own marker can list a claim's messages.
func (s *Scheduler) addOtherClaims(b *batchBuilder) {
	job := b.job
	if len(job.Items) >= b.size {
		return
	}
	keys := s.batchKeys
	clear(keys)
	for i := range job.Items {
		keys.add(job.Items[i].entry.lane)
	}
	for _, c := range s.claims {
		if c == job.claim || c.partition.id.topic != job.claim.partition.id.topic || !s.isOpenForJobs(c) || c.quarantine.inForce() {
			continue
		}
		before := len(job.Items)
		s.addLanes(b, c, keys)
		if len(job.Items) > before {
			job.Others = append(job.Others, c.id)
			c.joinedJobs++
			c.readyWork.isStale = true
			s.touch(c)
		}
	}
}

// A keySet has the keys of a batch. A key that is in two partitions has two lanes, and a handler counts on getting only one of them.
type keySet map[LaneID]bool

func (k keySet) has(l *lane) bool { return k[l.id&^ReplayBit] }

// add adds the key of l, if it has one. It does nothing to a nil set.
func (k keySet) add(l *lane) {
	if key := l.id &^ ReplayBit; k != nil && key >= FirstKeyLane {
		k[key] = true
	}
}

// addLanes adds a claim's lanes in the order in which they would run, until one cannot join.
func (s *Scheduler) addLanes(b *batchBuilder, c *claim, keys keySet) {
	job := b.job
	for len(job.Items) < b.size {
		var l *lane
		switch {
		case job.isRetry && c.retries.len() > 0:
			l = c.retries.first()
		case !job.isRetry && s.admitUntilReady(c):
			l = c.ready.first()
		default:
			return
		}
		if l.id.isPartition() != job.run || c.mustYield(l) || keys.has(l) || !s.fits(b, l.head) {
			return
		}
		if job.isRetry {
			c.retries.pop()
		} else {
			c.ready.pop()
		}
		keys.add(l)
		b.add(l.head, false)
		s.addFollowers(b, l.head)
	}
}

// addFollowers adds the messages after head, which the batch has just taken, as far as its lane may share a batch.
func (s *Scheduler) addFollowers(b *batchBuilder, head *entry) {
	c := head.claim
	last := head
	for n := s.longestStretch(head.lane); n > 1 && len(b.job.Items) < b.size; n-- {
		for last.next == nil && c.incoming.len() > 0 {
			s.admit(c)
		}
		last = last.next
		if last == nil || !s.fits(b, last) {
			return
		}
		b.add(last, true)
	}
}

// longestStretch returns how many messages of a lane with a head one batch may have.
func (s *Scheduler) longestStretch(l *lane) int {
	e := l.head
	switch {
	case l.id.isPartition():
		return s.cfg.BatchSize
	case l.id == Unordered:
		return 1
	case e.hadSetback() || e.early.happened:
		return 1 // each further failure would repeat the others
	case l.earlyHead != nil:
		return 1 // the early messages are retried after each of the others
	default:
		return s.cfg.BatchPerKey
	}
}

func (b *batchBuilder) add(e *entry, follows bool) {
	b.size = min(b.size, int(e.maxBatch))
	b.job.add(e, follows)
}

// stretchEnd returns the index after the last item that has run of the stretch that begins at first.
func (j *Job) stretchEnd(first int) int {
	end := first + 1
	for end < len(j.Ran()) && j.Items[end].follows {
		end++
	}
	return end
}

// stretch returns the items that have run of the stretch that begins at first.
func (j *Job) stretch(first int) []Item { return j.Items[first:j.stretchEnd(first)] }

// Follows reports whether the item must be handled after the one that was before it when the job started, since they share a lane.
func (i *Item) Follows() bool { return i.follows }

// DiscardAfterFailures makes Unstarted the result of each item that must be repeated because an earlier one is not done,
// whatever the handler has said of it. Those are the later ones of its lane, and in a run all the later ones.
func (j *Job) DiscardAfterFailures() {
	if !j.Itemized {
		return
	}
	isBlocked := false
	for i := range j.Ran() {
		item := &j.Items[i]
		if isBlocked && (j.run || item.follows) {
			item.Result = unstarted
		} else {
			isBlocked = item.Result.Outcome != Done
		}
	}
}

// leaveOthers takes a job that has returned out of the counts of its other claims. It also works out whether
// the job was interrupted: the caller cancels a handler as soon as it has to for any one of its claims.
func (s *Scheduler) leaveOthers(job *Job) {
	job.interrupted = job.claim.state >= cancelled
	for _, id := range job.Others {
		c := s.byID[id]
		if c == nil || c.state == cancelled {
			job.interrupted = true
		}
		if c != nil {
			c.joinedJobs--
			s.touch(c)
		} else {
			s.leaveUnclosed(id)
		}
	}
}

// awaitInterrupted answers a failure that may be due to the end of another claim, and so costs e nothing. A service may go on
// with a batch that its caller has given up, so unless it has answered, the key waits for the rest of the timeout.
func (s *Scheduler) awaitInterrupted(job *Job, e *entry) (waits bool) {
	rest := job.started + s.cfg.Timeout - s.now
	if job.Itemized || rest <= 0 {
		return false
	}
	e.lane.givenUp = true
	s.sleep(e.lane, rest)
	return true
}
