package engine

import (
	"context"
	"slices"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/merge"
)

// An input is a claim that is part of a stream, as its driver sees it. It implements broker.Claim and broker.MergeClaim.
type input struct {
	*claim
	stream *stream
	index  int // of its topic
	driver broker.Source

	// These count its unsettled messages other than replays, and need the engine's lock.
	waiting merge.Size // to be merged
	merged  int
}

func (in *input) Deliver(msgs []broker.Message) {
	in.stream.update(func() {
		for i := range msgs {
			in.stream.messages.Add(in.itemOf(&msgs[i], msgs[i].Offset))
		}
		in.engine.mu.Lock()
		defer in.engine.mu.Unlock()
		in.waiting = in.stream.messages.Waiting(in.index)
	})
}

func (in *input) DeliverReplays(msgs []broker.Message) {
	s := in.stream
	s.update(func() {
		for i := range msgs {
			s.replayed++
			s.replays.Add(in.itemOf(&msgs[i], s.replayed))
		}
	})
}

// itemOf returns a copy of a message for a merger.
func (in *input) itemOf(m *broker.Message, position int64) merge.Item {
	return merge.Item{Feed: in.index, Position: position, Key: in.engine.intake.mergeKeyOf(m), Stamp: stampOf(m), Message: m.Clone()}
}

// mergeKeyOf returns a number that all messages of a key share. A key that is inside an encoded body is not known
// before the merge, so all count as one key then, and each partition's whole order is kept.
func (in *intake) mergeKeyOf(m *broker.Message) uint64 {
	if in.key == nil {
		return uint64(in.laneOf(m, true))
	}
	if in.decoder != nil {
		return 0
	}
	key, err := in.key.take(m)
	return uint64(in.laneOf(&broker.Message{Key: key}, err == nil))
}

func (in *input) Reached(next, stable int64) {
	in.stream.update(func() { in.stream.messages.Reached(in.index, next, stable) })
}

// Crowded may be due to messages that wait to be merged, or to those that the lead has.
func (in *input) Crowded() {
	in.stream.update(func() { in.stream.messages.Crowded(in.index) })
	in.engine.mu.Lock()
	lead := in.stream.lead()
	in.engine.mu.Unlock()
	if lead != nil {
		lead.Crowded()
	}
}

func (in *input) Revoke() {
	for _, c := range in.stream.close() {
		c.Revoke()
	}
}

func (in *input) Lose(cause error) {
	for _, c := range in.stream.close() {
		c.Lose(cause)
	}
}

// awaitReplays has the driver deliver the replays that are stored, if it has any apart from its other messages.
func (in *input) awaitReplays(ctx context.Context) {
	if source, ok := in.driver.(broker.ReplaySource); ok {
		source.AwaitReplays(ctx)
	}
}

// endAfterLead calls end for a claim that the scheduler has ended, but not before it has ended the lead too.
// Until then the claim's messages may still run. It needs the engine's lock.
func (in *input) endAfterLead(end func()) {
	s := in.stream
	s.afterLead = append(s.afterLead, end)
	if lead := s.lead(); lead != nil && s.engine.claims.byID[lead.id] != nil {
		return
	}
	for _, end := range s.afterLead {
		end()
	}
	s.afterLead = nil
}

// sendCredit tells each driver how many messages its claim should hold. While the lead has room, each may fill its
// own window, whatever the others hold. So the topic that the merge waits for can always be read. It needs the engine's lock.
func (s *stream) sendCredit() {
	e := s.engine
	parts := lookaheadPart * max(len(s.inputs), len(e.claims.byID))
	lookahead := merge.Size{
		Messages: max(1, min(maxLookahead, e.cfg.Scheduler.MaxMessages/parts)),
		Bytes:    max(1, e.cfg.Scheduler.MaxBytes/parts),
	}
	if lookahead != s.lookahead {
		// A topic may have filled a smaller window already, and then no delivery would let the merge go on.
		s.lookahead = lookahead
		pause.Nudge(s.recheck)
	}
	window := merge.Size{Messages: 2 * s.lookahead.Messages, Bytes: 2 * s.lookahead.Bytes}
	isOpen := s.isComplete() && s.credit.Want > 0
	fits := len(s.origins) < s.credit.Max
	isWanted := fits && len(s.origins) < s.credit.Want
	for _, in := range s.inputs {
		switch {
		case in == nil:
		case isOpen:
			in.driver.Credit(in.credit(window, isWanted, fits))
		default:
			in.driver.Credit(broker.Credit{})
		}
	}
}

// credit returns the credit of an input, by whether the lead wants more messages and whether more fit in it.
func (in *input) credit(window merge.Size, isWanted, fits bool) broker.Credit {
	held := in.merged + in.waiting.Messages
	credit := broker.Credit{Want: held, Max: held}
	if fits && !in.waiting.Reaches(window) {
		credit.Max += window.Messages - in.waiting.Messages
	}
	if isWanted {
		credit.Want = credit.Max
	}
	credit.Want = max(1, credit.Want) // with none, the driver would read no replays either
	credit.Need = credit.Want
	return credit
}

// A followerSource is the Source of a claim that gets no messages. Its driver's credit comes from the stream.
type followerSource struct{ broker.Source }

func (followerSource) Credit(broker.Credit) {}

// A leadSource is the Source of a stream's lead. It passes on to each driver what concerns that one.
type leadSource struct {
	broker.Source
	stream *stream
}

func (l leadSource) Credit(credit broker.Credit) {
	l.stream.credit = credit
	l.stream.sendCredit()
}

// Settle settles in the merged order. So whenever the driver saves its progress, a key's finished messages come
// before its unfinished ones.
func (l leadSource) Settle(receipts []int64) {
	s := l.stream
	var run []int64
	var last *input
	for _, receipt := range slices.Sorted(slices.Values(receipts)) {
		o := s.origins[receipt]
		delete(s.origins, receipt)
		if !o.isReplay {
			o.input.merged--
		}
		if o.input != last && last != nil {
			last.driver.Settle(run)
			run = run[:0]
		}
		last = o.input
		run = append(run, o.receipt)
	}
	last.driver.Settle(run)
}

// AwaitReplays implements broker.ReplaySource, for all the stream's topics.
func (l leadSource) AwaitReplays(ctx context.Context) {
	s := l.stream
	if !s.awaitNoHold(ctx) {
		return
	}
	for _, in := range s.inputs { // they no longer change
		in.awaitReplays(ctx)
	}
	s.update(s.replays.CaughtUp)
}
