// Package seek is "weir seek": it works out where a group would move, what that repeats or skips, and how to undo it.
package seek

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// AllPartitions is the key in Goal.Offsets of an offset that is for every partition.
const AllPartitions = -1

// A Goal is where a group is to move: to Offsets, by partition, or without those to Start.
type Goal struct {
	Start   broker.Start
	Offsets map[int32]int64
}

// A Move is what a seek does to one partition. If the group has no position there, From is the start of the log.
type Move struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	From      int64  `json:"from"`
	To        int64  `json:"to"`
	Repeated  int64  `json:"repeated"` // finished messages from To on
	Skipped   int64  `json:"skipped"`  // unfinished messages before To

	// Undo is the offset that a seek back must go to: From, or that of the first parked message.
	Undo int64 `json:"undo"`

	// Forgotten counts the messages that are finished beyond Undo, which a seek back there would repeat.
	Forgotten int64 `json:"forgotten"`

	Parked Parked `json:"parked"`
}

// Plan returns the moves that take a group from its present partitions to a goal, without regard to parked keys. With only, it moves no partition but those.
func Plan(ctx context.Context, b ops.Seeker, partitions []ops.PartitionLag, goal Goal, only []int32) (moves []Move, err error) {
	_, oneForAll := goal.Offsets[AllPartitions]
	if len(goal.Offsets) > 0 && !oneForAll {
		if len(only) > 0 {
			return nil, errors.New("--to names the partitions already; leave --partition out")
		}
		only = slices.Sorted(maps.Keys(goal.Offsets))
	}
	needsOneTopic := len(only) > 0 || len(goal.Offsets) > 0
	targets := resolver{broker: b, goal: goal, atTime: map[string]map[int32]int64{}}
	for _, p := range partitions {
		if len(only) > 0 && !slices.Contains(only, p.Partition) {
			continue
		}
		if needsOneTopic && p.Topic != partitions[0].Topic {
			return nil, errors.New("offsets and partitions belong to one topic; name it with --topic")
		}
		to, err := targets.offset(ctx, &p)
		if err != nil {
			return nil, err
		}
		if to < p.Start || to > p.End {
			return nil, fmt.Errorf("partition %d of %q takes the offsets %d to %d, and not %d; --partition picks the partitions to move", p.Partition, p.Topic, p.Start, p.End, to)
		}
		moves = append(moves, moveOf(&p, to))
	}
	for _, partition := range only {
		if !slices.ContainsFunc(moves, func(m Move) bool { return m.Partition == partition }) {
			return nil, fmt.Errorf("there is no partition %d; the last is %d", partition, partitions[len(partitions)-1].Partition)
		}
	}
	return moves, nil
}

// A resolver finds the offset that a Goal means on each partition.
type resolver struct {
	broker ops.Seeker
	goal   Goal
	atTime map[string]map[int32]int64 // the offsets at the goal's time, so that the broker is asked once for each topic
}

func (r *resolver) offset(ctx context.Context, p *ops.PartitionLag) (int64, error) {
	if offset, ok := r.goal.Offsets[p.Partition]; ok {
		return offset, nil
	}
	switch {
	case len(r.goal.Offsets) > 0:
		return r.goal.Offsets[AllPartitions], nil
	case r.goal.Start.From == broker.FromEarliest:
		return p.Start, nil
	case r.goal.Start.From == broker.FromLatest:
		return p.End, nil
	}
	if r.atTime[p.Topic] == nil {
		offsets, err := r.broker.Locate(ctx, p.Topic, r.goal.Start.Time)
		if err != nil {
			return 0, err
		}
		r.atTime[p.Topic] = offsets
	}
	return min(r.atTime[p.Topic][p.Partition], p.End), nil
}

// moveOf counts what a move to an offset repeats and skips, as far as the source knows.
func moveOf(p *ops.PartitionLag, to int64) Move {
	from := positionOf(p)
	finished := finishedBefore(p, p.End)
	return Move{
		Topic: p.Topic, Partition: p.Partition, From: from, To: to, Undo: from,
		Repeated:  finished - finishedBefore(p, to),
		Skipped:   p.Count(ops.Span{From: p.Start, To: to}) - finishedBefore(p, to),
		Forgotten: finished - finishedBefore(p, from),
	}
}

// positionOf returns the first offset that the group would read.
func positionOf(p *ops.PartitionLag) int64 { return min(max(p.Position, p.Start), p.End) }

// finishedBefore counts the finished messages before an offset. weir finishes messages out of order,
// so some beyond the group's position may be finished: all before p.Through that p.Unfinished does not list.
func finishedBefore(p *ops.PartitionLag, end int64) int64 {
	end = min(end, max(positionOf(p), p.Through))
	unfinished, _ := slices.BinarySearch(p.Unfinished, end)
	expired, _ := slices.BinarySearch(p.Unfinished, p.Start)
	return p.Count(ops.Span{From: p.Start, To: end}) - int64(unfinished-expired)
}

// isFinished reports whether the source has the message at an offset as finished.
func isFinished(p *ops.PartitionLag, offset int64) bool {
	_, listed := slices.BinarySearch(p.Unfinished, offset)
	return offset < max(positionOf(p), p.Through) && !listed
}

// Apply sets the positions of moves, and leaves parked keys to Preview.Apply.
func Apply(ctx context.Context, b ops.Seeker, group string, moves []Move) error {
	to := make([]ops.Position, len(moves))
	for i, m := range moves {
		to[i] = ops.Position{Topic: m.Topic, Partition: m.Partition, Offset: m.To}
	}
	return b.Seek(ctx, group, to)
}
