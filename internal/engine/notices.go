package engine

import (
	"log/slog"
	"time"

	"github.com/weir/weir/internal/engine/logs"
	"github.com/weir/weir/internal/sched"
)

// relapses keep a flood of failing keys from filling the log. In one, each success ends an outage, and the next soon begins.
type relapses struct {
	endedAt sched.Time // when the last outage ended, or zero
	isFlood bool       // the flood has been logged

	// unlogged is the notice of the present outage, if that is a relapse and has not lasted yet. It began at beganAt.
	unlogged *sched.Notice
	beganAt  sched.Time
}

// announce logs a notice, unless it only begins or ends a relapse. It needs the lock.
func (e *Engine) announce(n sched.Notice, now sched.Time) {
	log := e.log.LockedThrottled
	t := e.totals.topics[n.Topic]
	if t == nil {
		logNotice(log, n)
		return
	}
	r := &t.relapses
	switch n.Kind {
	case sched.OutageBegan:
		isRelapse := r.endedAt != 0 && now-r.endedAt < sched.RelapseWithin
		if isRelapse && !r.isFlood {
			log.Warn("most messages fail while a few succeed, so only a few are tried at a time", "topic", n.Topic, "error", logs.ErrorAbout(n.Message, n.Cause))
		}
		r.isFlood = isRelapse
		if isRelapse {
			n.Message = new(n.Message.Clone())
			r.unlogged = &n
			r.beganAt = now
			return
		}
	case sched.OutageEnded:
		r.endedAt = now
		if r.unlogged != nil {
			r.unlogged = nil
			return
		}
	default:
	}
	logNotice(log, n)
}

// announceLastingRelapses logs the relapses that no success has soon ended. It runs at each tick of the watchdog, and needs the lock.
func (e *Engine) announceLastingRelapses(now sched.Time) {
	for topic, t := range e.totals.topics {
		if r := &t.relapses; r.unlogged != nil && now-r.beganAt >= sched.RelapseWithin {
			if e.loop.sched.TopicStats(topic).Outage { // a route that is down ends one with no notice
				logNotice(e.log.LockedThrottled, *r.unlogged)
			}
			*r = relapses{}
		}
	}
}

// logNotice logs a decision of the scheduler.
func logNotice(log *slog.Logger, n sched.Notice) {
	// byOrder picks the words that are true of the message: an unordered one holds up no other.
	byOrder := func(ordered, unordered string) string {
		if n.Unordered {
			return unordered
		}
		return ordered
	}
	aboutMessage := func(text string) {
		log.Error(text, logs.Where(n.Message), "error", logs.ErrorAbout(n.Message, n.Cause))
	}
	retried := byOrder("it is held with its key, and retried", "it is held and retried, and no other message waits for it")

	switch n.Kind {
	case sched.OutageBegan:
		log.Error("outage: nothing succeeds, so attempts are not counted, and single messages probe the handler until it is back",
			"topic", n.Topic, "error", logs.ErrorAbout(n.Message, n.Cause))
	case sched.HandlerHangs:
		log.Error("outage: jobs outlast the timeout and nothing succeeds, so single messages probe the handler until it is back",
			"topic", n.Topic, "jobs", n.Count)
	case sched.ThrottleBegan:
		log.Warn("throttled: the handler asks for a lower rate for every message, so the member waits, and probes it sparingly until it is let in",
			"topic", n.Topic, "retry_after", n.Wait, "cause", logs.ErrorAbout(n.Message, n.Cause))
	case sched.RetryDue:
		log.Info("a retry is due later", logs.Where(n.Message), "attempt", n.Count,
			"in", n.Wait.Round(time.Second), "due", time.Now().Add(n.Wait).UTC().Format(time.RFC3339))
	case sched.ParkingBegan:
		log.Info("keys are parked in the broker while they wait, so that other keys go on; weir keys list shows them",
			"topic", n.Topic, "partition", n.Partition, "key", logs.Key(n.Key))
	case sched.ParkingEnded:
		log.Info("no key is parked any more", "topic", n.Topic, "partition", n.Partition)
	case sched.ParkedUnreadable:
		log.Error("a parked message cannot be read, so its key is held; weir keys dead-letter lets the key go on without it",
			"topic", n.Topic, "partition", n.Partition, "key", logs.Key(n.Key), "error", n.Cause)
	case sched.ParkedGivenUp:
		log.Error("a key goes on without parked messages that cannot be read, as an operator has asked",
			"topic", n.Topic, "partition", n.Partition, "key", logs.Key(n.Key), "messages", n.Count)
	case sched.ParkedMayBeLost:
		log.Error("the last owner left parked keys, and their log is gone or turned off; messages that were in it are not handled",
			"topic", n.Topic, "partition", n.Partition)
	case sched.OutageEnded:
		log.Info("the handler succeeds again; concurrency ramps up", "topic", n.Topic)
	case sched.MayBeOutage:
		aboutMessage("a message has used its attempts, but no recent success shows that the handler works, so this may be an outage; " + retried)
	case sched.NoBudget:
		aboutMessage("a message has used its attempts, but so few others succeed that no more dead letters are made for now; " + retried)
	case sched.KeyHeld:
		aboutMessage("a message cannot be handled, and --on-exhausted is hold, so " +
			byOrder("its key is held", "it is held, and no other message waits for it") + "; mend the handler, or use weir keys or weir skip")
	case sched.FieldNeverFound:
		aboutMessage("no message so far has the field that --key or --id names, so they are held until one does; check its spelling")
	case sched.SingledOut:
		log.Error("a message is postponed again and again while others succeed; "+
			byOrder("it holds its key", "it stays unfinished")+" until it succeeds or is skipped",
			logs.Where(n.Message), "postponements", n.Count, "cause", logs.ErrorAbout(n.Message, n.Cause))
	case sched.QuarantineBegan:
		log.Warn("quarantine: the last members died one after another, so each message is recorded at the broker before it runs, to find one that kills the process",
			"topic", n.Topic, "crashes", n.Count)
	case sched.QuarantineEnded:
		log.Info("the quarantine is over", "topic", n.Topic)
	case sched.HandedBack:
		log.Info("handing messages back and taking them again, before the broker's acknowledgement timeout", "topic", n.Topic)
	}
}
