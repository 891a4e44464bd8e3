package engine

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/merge"
	"github.com/weir/weir/internal/sched"
)

// Under the order key-across-topics, the claims on partition N of all topics form a stream. Package merge puts
// their messages into one order, and they are all delivered under the claim on the first topic, the stream's lead.
// So the scheduler sees one partition, with one lane for each key and one parking log, and all its rules hold
// over the topics together. The other claims get no messages, but keep their hooks and markers.

const (
	// maxLookahead is how many messages of each topic are compared, if the buffer allows.
	maxLookahead = 1024

	// lookaheadPart divides a claim's equal part of the buffer. A claim may have twice its lookahead waiting to be
	// merged. That fits in what the scheduler keeps for the claims that get no messages.
	lookaheadPart = 8

	// producerGrace is how long a message waits before the other topics' ends are read. A producer that does
	// not wait for each write may have an older message still on its way.
	producerGrace = 100 * time.Millisecond

	// replayGrace is how long a replay waits for those of another topic.
	replayGrace = 2 * time.Second

	// holdPoll is how often a stream that is on hold looks whether it may go on.
	holdPoll = 50 * time.Millisecond
)

// replayLookahead has a replay wait only for topics that have none waiting, since a driver may deliver them one by one.
var replayLookahead = merge.Size{Messages: 1, Bytes: 1}

// A stream merges the claims on one partition number. It ends when any of them does.
type stream struct {
	engine    *Engine
	partition int32

	// ctx ends when the stream is revoked or lost.
	ctx     context.Context
	cancel  context.CancelFunc
	recheck chan struct{} // wakes recheckLoop

	// mu guards the fields below, and is held while the lead is delivered to. It is taken before the engine's lock.
	mu       sync.Mutex
	messages *merge.Merger
	replays  *merge.Merger
	replayed int64 // numbers the replays as they come

	// These need the engine's lock.
	inputs      []*input // by topic; nil while a topic's partition is not claimed
	credit      broker.Credit
	lookahead   merge.Size
	origins     map[int64]origin // of the messages that the lead has not settled, by their receipts there
	lastReceipt int64
	awaited     int // the input that the waiting messages wait for, or -1
	nextWarning sched.Time
	afterLead   []func() // these end the other claims
}

// An origin says where a merged message is settled.
type origin struct {
	input    *input
	receipt  int64
	isReplay bool
}

// openInput starts a claim that the driver has been given, as a part of its partition's stream.
func (e *Engine) openInput(info broker.ClaimInfo, source broker.Source) *input {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := e.streams[info.Partition]
	if s == nil {
		s = e.newStream(info.Partition)
	}
	in := &input{stream: s, index: slices.Index(e.cfg.Topics, info.Topic), driver: source}
	if in.index == 0 {
		in.claim = e.openClaimLocked(info, leadSource{source, s})
	} else {
		in.claim = e.openClaimLocked(info, followerSource{source})
	}
	in.input = in
	s.inputs[in.index] = in
	if in.index != 0 && s.isComplete() {
		e.stepLocked(sched.Event{Kind: sched.FindReplays, Claim: s.lead().id})
	}
	s.sendCredit()
	return in
}

// newStream starts a stream with no claims. It needs the lock.
func (e *Engine) newStream(partition int32) *stream {
	n := len(e.cfg.Topics)
	s := &stream{
		engine: e, partition: partition, recheck: make(chan struct{}, 1), messages: merge.New(n), replays: merge.New(n),
		inputs: make([]*input, n), origins: map[int64]origin{}, awaited: -1,
	}
	s.ctx, s.cancel = context.WithCancel(e.background.ctx)
	e.streams[partition] = s
	e.background.Go(s.recheckLoop)
	return s
}

// close stops the merging, and returns the stream's claims for the caller to end.
func (s *stream) close() (claims []*claim) {
	e := s.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	s.cancel()
	if e.streams[s.partition] == s {
		delete(e.streams, s.partition)
	}
	for _, in := range s.inputs {
		if in != nil {
			claims = append(claims, in.claim)
		}
	}
	return claims
}

// isComplete reports whether the member has the partition in every topic. It needs the engine's lock.
func (s *stream) isComplete() bool { return !slices.Contains(s.inputs, nil) }

// lead returns the claim on the first topic, or nil. It needs the engine's lock.
func (s *stream) lead() *claim {
	if s.inputs[0] == nil {
		return nil
	}
	return s.inputs[0].claim
}

// hold returns a topic that keeps all messages from being merged, and a clause that says why. Both are empty
// if there is none. It needs the engine's lock.
func (s *stream) hold() (topic, why string) {
	e := s.engine
	for i, topic := range e.cfg.Topics {
		in := s.inputs[i]
		switch {
		case e.totals.topics[topic].waiting != nil:
			why = "that cannot be consumed"
		case in == nil:
			why = fmt.Sprintf("whose partition %d it has not been given", s.partition)
		case i == 0:
			continue
		case in.hooks.assigning:
			why = "whose OnAssign has not returned"
		case e.loop.sched.MayHaveParkedKeys(in.id):
			// They were parked under another order, and the lead knows nothing of them.
			why = "whose own parked keys have to finish first"
		default:
			continue
		}
		return topic, why
	}
	return "", ""
}

// isHeld reports whether the stream is on hold. It needs the engine's lock.
func (s *stream) isHeld() bool {
	topic, _ := s.hold()
	return topic != ""
}

// awaitNoHold returns once the stream is not on hold, with true, or when it or ctx has ended.
func (s *stream) awaitNoHold(ctx context.Context) bool {
	for s.ctx.Err() == nil {
		s.engine.mu.Lock()
		isHeld := s.isHeld()
		s.engine.mu.Unlock()
		if !isHeld {
			return true
		}
		if !pause.For(ctx, holdPoll) {
			break
		}
	}
	return false
}

// recheckLoop lets the stream go on after a hold, or with a new lookahead.
func (s *stream) recheckLoop() {
	for {
		select {
		case <-s.recheck:
		case <-s.ctx.Done():
			return
		}
		if s.awaitNoHold(s.ctx) {
			s.update(func() {})
		}
	}
}

// update makes a change to the mergers, and then delivers to the lead what may go.
func (s *stream) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return
	}
	change()

	e := s.engine
	e.mu.Lock()
	isHeld := s.isHeld()
	lead, lookahead := s.lead(), s.lookahead
	e.mu.Unlock()
	if isHeld {
		pause.Nudge(s.recheck)
	} else {
		if msgs := s.release(s.replays, replayLookahead); len(msgs) > 0 {
			lead.DeliverReplays(msgs)
		}
		if msgs := s.release(s.messages, lookahead); len(msgs) > 0 {
			lead.Deliver(msgs)
		}
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	if !isHeld {
		s.askForEnds()
	}
	s.awaited = s.messages.Awaited(lookahead)
	for i, in := range s.inputs {
		if in != nil {
			in.waiting = s.messages.Waiting(i)
		}
	}
	s.sendCredit()
}

// release takes the messages that may go from one of the mergers, and gives them receipts of the stream's own.
// Those rise in the merged order. It needs s.mu.
func (s *stream) release(from *merge.Merger, lookahead merge.Size) (msgs []broker.Message) {
	var feeds []int
	from.Release(lookahead, func(item *merge.Item) {
		msgs = append(msgs, item.Message)
		feeds = append(feeds, item.Feed)
	})
	if len(msgs) == 0 {
		return nil
	}

	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	for i, feed := range feeds {
		o := origin{s.inputs[feed], msgs[i].Receipt, from == s.replays}
		if !o.isReplay {
			o.input.merged++
			o.input.waiting.Messages--
		}
		s.lastReceipt++
		s.origins[s.lastReceipt] = o
		msgs[i].Receipt = s.lastReceipt
	}
	return msgs
}

// askForEnds starts the questions to the broker that the mergers need. It needs both locks.
func (s *stream) askForEnds() {
	if s.engine.phase != running {
		return
	}
	for _, i := range s.messages.Ask() {
		source := s.inputs[i].driver.(broker.MergeSource)
		s.engine.background.Go(func() {
			pause.For(s.ctx, producerGrace)
			if end, err := source.End(s.ctx); err == nil {
				s.update(func() { s.messages.Answer(i, end) })
			}
		})
	}
	for _, i := range s.replays.Ask() {
		in := s.inputs[i]
		s.engine.background.Go(func() {
			ctx, cancel := context.WithTimeout(s.ctx, replayGrace)
			defer cancel()
			in.awaitReplays(ctx)
			s.update(func() { s.replays.Answer(i, 0) })
		})
	}
}
