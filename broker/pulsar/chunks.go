package pulsar

import (
	"sync"
	"time"
)

// A producer may cut a large message into chunks, which the client puts together again. If the last chunk has not come
// in time, the client acknowledges the others and forgets the message. That is right when the producer has died halfway.
// But the last chunk also stays away while weir reads nothing, as in an outage or a pause.
//
// So a claim is handed back once its consumer may have lacked a chunk for chunkPatience, and the client's limit
// leaves time for that. The next consumer gets all the chunks again. The limit cannot simply be endless, since the
// client keeps a goroutine for each such message until it has passed.
const chunkPatience = 10 * time.Minute

// chunkExpiry returns the client's limit for an incomplete message, on a consumer that may take the time drain
// to stop.
func chunkExpiry(drain time.Duration) time.Duration { return 2*chunkPatience + drain }

// A chunkWatch knows since when a consumer may have had only a part of a message.
type chunkWatch struct {
	mu    sync.Mutex
	whole time.Time // when it last lacked no chunk that the broker had
}

// observe takes what the broker said of the consumer at a time, and how many messages the client has received by now.
func (w *chunkWatch) observe(at time.Time, c consumerStats, received int64) {
	// The broker counts each chunk as a message, and the client counts only whole ones.
	noChunks := received >= c.MsgOutCounter
	caughtUp := c.AvailablePermits > 0 && !c.BlockedConsumerOnUnackedMsgs
	w.mu.Lock()
	defer w.mu.Unlock()
	if (noChunks || caughtUp) && at.After(w.whole) {
		w.whole = at
	}
}

func (w *chunkWatch) isOverdue(now time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return now.Sub(w.whole) > chunkPatience
}

// guardChunks hands the claim back before the client would drop a chunked message.
func (a *acker) guardChunks() {
	v := a.member.view.Load()
	for f, parts := range map[*feed][]stats{&a.source: v.parts, &a.retry: v.retries} {
		if f.consumer == nil {
			continue
		}
		if c, listed := consumerIn(parts, a.partition, a.member.topic.Sub.Group, a.member.consumerName(a.slice)); listed {
			f.chunks.observe(v.asked, c, f.received())
		}
		if f.chunks.isOverdue(time.Now()) && !a.handingBack {
			a.handingBack = true
			a.member.topic.Log.Info("taking a partition anew, since a chunked message may have waited half read for a long time", "partition", a.partition)
			a.Revoke()
		}
	}
}

// consumerIn finds a consumer in the statistics of a topic's partitions.
func consumerIn(parts []stats, partition int, subscription, name string) (_ consumerStats, listed bool) {
	if partition >= len(parts) || parts[partition].Subscriptions[subscription] == nil {
		return consumerStats{}, false
	}
	for _, c := range parts[partition].Subscriptions[subscription].Consumers {
		if c.ConsumerName == name {
			return c, true
		}
	}
	return consumerStats{}, false
}
