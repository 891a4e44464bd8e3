// Package seek works out where "weir seek" would move a group, and what that repeats or skips.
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

// AllPartitions is the key of Goal.Offsets that stands for each.
const AllPartitions = -1

// A Goal is offsets, or else a Start.
type Goal struct {
	Start   broker.Start
	Offsets map[int32]int64
}

// A Move is what happens to one partition. From is where it would begin if it has no position.
type Move struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	From      int64  `json:"from"`
	To        int64  `json:"to"`
	Repeated  int64  `json:"repeated"`
	Skipped   int64  `json:"skipped"`

	// Forgotten counts the messages that are finished beyond From, which a seek back there would repeat.
	Forgotten int64 `json:"forgotten"`
}

// Plan moves the given partitions, or with none all.
func Plan(ctx context.Context, b ops.Seeker, parts []ops.PartitionLag, goal Goal, only []int32) (moves []Move, err error) {
	if _, forAll := goal.Offsets[AllPartitions]; len(goal.Offsets) > 0 && !forAll {
		if len(only) > 0 {
			return nil, errors.New("--to names the partitions already; leave --partition out")
		}
		only = slices.Sorted(maps.Keys(goal.Offsets))
	}
	located := map[string]map[int32]int64{}
	for _, p := range parts {
		if len(only) > 0 && !slices.Contains(only, p.Partition) {
			continue
		}
		if (len(only) > 0 || len(goal.Offsets) > 0) && p.Topic != parts[0].Topic {
			return nil, errors.New("offsets and partitions belong to one topic; name it with --topic")
		}
		to, own := goal.Offsets[p.Partition]
		switch {
		case own:
		case len(goal.Offsets) > 0:
			to = goal.Offsets[AllPartitions]
		case goal.Start.From == broker.FromEarliest:
			to = p.Start
		case goal.Start.From == broker.FromLatest:
			to = p.End
		default:
			if located[p.Topic] == nil {
				if located[p.Topic], err = b.Locate(ctx, p.Topic, goal.Start.Time); err != nil {
					return nil, err
				}
			}
			to = min(located[p.Topic][p.Partition], p.End)
		}
		if to < p.Start || to > p.End {
			return nil, fmt.Errorf("partition %d of %q takes the offsets %d to %d, and not %d; --partition picks the partitions to move", p.Partition, p.Topic, p.Start, p.End, to)
		}
		moves = append(moves, moveOf(&p, to))
	}
	for _, partition := range only {
		if !slices.ContainsFunc(moves, func(m Move) bool { return m.Partition == partition }) {
			return nil, fmt.Errorf("there is no partition %d; the last is %d", partition, parts[len(parts)-1].Partition)
		}
	}
	return moves, nil
}

func moveOf(p *ops.PartitionLag, to int64) Move {
	from := min(max(p.Position, p.Start), p.End)
	// finished counts the offsets from the log's start up to end.
	finished := func(end int64) int64 {
		end = min(end, max(from, p.Through))
		below, _ := slices.BinarySearch(p.Unfinished, end)
		gone, _ := slices.BinarySearch(p.Unfinished, p.Start)
		return p.Count(ops.Span{From: p.Start, To: end}) - int64(below-gone)
	}
	return Move{
		Topic: p.Topic, Partition: p.Partition, From: from, To: to,
		Repeated: finished(p.End) - finished(to), Skipped: p.Count(ops.Span{From: p.Start, To: to}) - finished(to), Forgotten: finished(p.End) - finished(from),
	}
}

// Apply carries moves out.
func Apply(ctx context.Context, b ops.Seeker, group string, moves []Move) error {
	to := make([]ops.Position, len(moves))
	for i, m := range moves {
		to[i] = ops.Position{Topic: m.Topic, Partition: m.Partition, Offset: m.To}
	}
	return b.Seek(ctx, group, to)
}
