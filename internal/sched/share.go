package sched

import "time"

// This file keeps a member within its share of a rate that limits the whole group. Starts are spaced
// evenly. They are also counted over a sliding window, since spacing alone lets a batch pass the share.

// shareResolution is how close together starts must be to be recorded as one, which bounds the record's size.
const shareResolution = time.Millisecond

// A RateShare lets a member start Starts messages in any Window, and none from Until on.
type RateShare struct {
	Starts int
	Window time.Duration
	Until  Time

	// MaxDelay is how long a job may take to reach its handler, and still count for the moment at which it was started.
	MaxDelay time.Duration
}

// MissedItsTurn reports whether a job has reached its worker too late for the RateShare, as after a freeze.
// The caller then returns it as Unstarted.
func (j *Job) MissedItsTurn(now Time) bool { return j.startBy != 0 && now > j.startBy }

// ShareStats say how a member uses its RateShare.
type ShareStats struct {
	Used    int           // the messages that have started in the last Window
	Waiting bool          // a message and a worker are ready, and only the share keeps them apart
	Waited  time.Duration // how long that has been so, in all
}

// A shareLimiter enforces a RateShare. Its zero value allows everything.
type shareLimiter struct {
	RateShare
	inForce bool

	recent fifo[startRecord] // the starts of the last Window, the oldest first
	used   int               // their sum

	// The next job is due when the last one's messages have had their part of the Window, counted from pacedAt.
	pacedAt  Time
	lastSize int

	waiting      bool
	waitingSince Time
	waited       time.Duration
}

// A startRecord counts the messages that started at a time, or within shareResolution before it.
type startRecord struct {
	at       Time
	messages int
}

// set puts a share into force, or with nil lifts the limit.
func (l *shareLimiter) set(share *RateShare) {
	l.inForce = share != nil
	if share != nil {
		l.RateShare = *share
	}
}

// room returns how many more messages may start now.
func (l *shareLimiter) room(now Time) int {
	l.forget(now)
	if now >= l.Until {
		return 0
	}
	return l.Starts - l.used
}

// forget drops the starts that have left the window.
func (l *shareLimiter) forget(now Time) {
	for l.recent.len() > 0 && l.recent.first().at+l.Window <= now {
		l.used -= l.recent.pop().messages
	}
}

// fits reports whether a job that has been made may start now.
func (l *shareLimiter) fits(now Time, job *Job) bool {
	return !l.inForce || len(job.Items) <= l.room(now)
}

// due returns when the spacing allows the next job. It needs a share above zero.
func (l *shareLimiter) due() Time {
	part := min(1, float64(l.lastSize)/float64(l.Starts)) // the share may have shrunk since that job
	return l.pacedAt + time.Duration(part*float64(l.Window))
}

// pace spaces the next job after one that has just been made.
func (l *shareLimiter) pace(now Time, job *Job) {
	if l.inForce {
		l.pacedAt = max(l.due(), now-rateSlack)
		l.lastSize = len(job.Items)
	}
}

// record counts a job that starts now.
func (l *shareLimiter) record(now Time, job *Job) {
	if !l.inForce {
		return
	}
	job.startBy = now + l.MaxDelay
	l.used += len(job.Items)
	if l.recent.len() > 0 {
		if last := &l.recent.items[len(l.recent.items)-1]; now <= last.at {
			last.messages += len(job.Items)
			return
		}
	}
	l.recent.push(startRecord{at: now + shareResolution, messages: len(job.Items)})
}

// endWait adds a wait for the share, if there was one, to the total.
func (l *shareLimiter) endWait(now Time) {
	if l.waiting {
		l.waited += now - l.waitingSince
		l.waiting = false
	}
}

// shareRoom returns the most messages that the share allows in a new job. It keeps room for the jobs that
// wait for a marker.
func (s *Scheduler) shareRoom() int {
	if !s.share.inForce {
		return s.cfg.BatchSize
	}
	room := s.share.room(s.now)
	for _, c := range s.marking {
		for _, job := range c.quarantine.pending {
			room -= len(job.Items)
		}
	}
	return room
}

// awaitsShare reports whether the share allows no new job now. If so, it asks for a Step when that may change.
func (s *Scheduler) awaitsShare() bool {
	l := &s.share
	switch {
	case !l.inForce:
		return false
	case s.shareRoom() <= 0:
		if l.recent.len() > 0 {
			s.wakeBy(l.recent.first().at + l.Window)
		}
	case s.now < l.due():
		s.wakeBy(l.due())
	default:
		return false
	}
	l.waiting = true
	l.waitingSince = s.now
	return true
}

// ShareStats says how the RateShare is used at now, which is no earlier than the last Step.
func (s *Scheduler) ShareStats(now Time) ShareStats {
	l := &s.share
	l.forget(now)
	stats := ShareStats{Used: l.used, Waiting: l.waiting, Waited: l.waited}
	if l.waiting {
		stats.Waited += now - l.waitingSince
	}
	return stats
}
