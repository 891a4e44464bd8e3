package seek

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/parking"
)

// A parked message is finished as far as its source's position goes, and unfinished for the user. A seek discards all that
// is parked on the partitions that it moves. If it kept any, a key would run those and then read older ones from the source.
// So each is treated as the unfinished message that it is: skipped if it is before the goal, and otherwise read again.

// Parked counts what is parked on partitions that a seek moves, by what becomes of it.
type Parked struct {
	Keys     int64 `json:"keys"`
	Messages int64 `json:"messages"` // the sum of the next five

	Reread  int64 `json:"reread"`  // they are at or after the goal, and run from the source
	Skipped int64 `json:"skipped"` // they are before it, and the undo brings them back

	// These are lost, since no offset leads to them.
	Expired int64 `json:"expired"` // the source no longer has them
	Replays int64 `json:"replays"` // they are replayed dead letters

	// Damaged are those that cannot be read, so their offsets are not known.
	Damaged int64 `json:"damaged"`

	// Edited counts the corrected bodies that are dropped.
	Edited int64 `json:"edited"`
}

func (p *Parked) add(other Parked) {
	p.Keys += other.Keys
	p.Messages += other.Messages
	p.Reread += other.Reread
	p.Skipped += other.Skipped
	p.Expired += other.Expired
	p.Replays += other.Replays
	p.Damaged += other.Damaged
	p.Edited += other.Edited
}

// A doomedLog is a parking log that the seek is to discard.
type doomedLog struct {
	topic string
	ops.ParkingLog
}

// parkingLogs returns the group's parking logs on the partitions of moves. It also returns a warning for each topic whose logs this user may not see.
func parkingLogs(ctx context.Context, b ops.Seeker, group string, moves []Move) (logs []doomedLog, warnings []string, err error) {
	store, ok := b.(ops.ParkingStore)
	for i, m := range moves {
		if !ok || i > 0 && moves[i-1].Topic == m.Topic {
			continue
		}
		all, err := store.ParkingLogs(ctx, group, m.Topic)
		switch {
		case errors.Is(err, broker.ErrDenied):
			// A group that may not park has no such permission to give, and must still be able to seek.
			warnings = append(warnings, fmt.Sprintf("It is not known whether keys of %s are parked (%s). If any are, they stay, and may run twice and out of order.",
				plain.Name(m.Topic), brokerurl.Redact(err.Error())))
			continue
		case err != nil:
			return nil, nil, fmt.Errorf("no position was moved, because the parked keys cannot be read: %w", err)
		}
		for _, log := range all {
			if indexOfMove(moves, m.Topic, log.Partition) >= 0 {
				logs = append(logs, doomedLog{m.Topic, log})
			}
		}
	}
	return logs, warnings, nil
}

func indexOfMove(moves []Move, topic string, partition int32) int {
	return slices.IndexFunc(moves, func(m Move) bool { return m.Topic == topic && m.Partition == partition })
}

// addParked reads what is parked on the partitions that move, and corrects the moves' counts and their undo by it.
func (p *Preview) addParked(ctx context.Context, b ops.Seeker, group string, partitions []ops.PartitionLag) error {
	logs, warnings, err := parkingLogs(ctx, b, group, p.Moves)
	if err != nil {
		return err
	}
	p.Warnings = warnings
	driver, ok := b.(broker.Broker)
	mayMerge := ok && driver.Traits().Merges
	for _, log := range logs {
		index, err := parking.ReadIndex(ctx, log.ParkingLog)
		switch {
		case errors.Is(err, parking.ErrUnreadable):
			p.doomed = append(p.doomed, log)
			p.Warnings = append(p.Warnings, fmt.Sprintf("It cannot be read which keys are parked on partition %d of %s (%v). The seek gives them all up. "+
				"Those before offset %d are not counted, and the undo does not bring them back.",
				log.Partition, plain.Name(log.topic), err, p.Moves[indexOfMove(p.Moves, log.topic, log.Partition)].To))
			continue
		case err == nil && len(index.Keys) > 0:
			p.doomed = append(p.doomed, log)
			err = p.addIndex(ctx, log, index, partitions, mayMerge)
		}
		if errors.Is(err, errNotMoved) {
			return err
		}
		if err != nil {
			return fmt.Errorf("no position was moved, because the parked keys cannot be read from %q: %w", log.Name(), err)
		}
	}
	return nil
}

var errNotMoved = errors.New("no position was moved, because parked messages would be lost")

// addIndex counts the messages of a parking log as unfinished ones of their own topics' partitions. Under key order
// across topics a log has messages of several topics, and the seek has to move them all.
func (p *Preview) addIndex(ctx context.Context, log doomedLog, index *parking.Index, partitions []ops.PartitionLag, mayMerge bool) error {
	own := &p.Moves[indexOfMove(p.Moves, log.topic, log.Partition)]
	for _, k := range index.Keys {
		own.Parked.add(Parked{Keys: 1, Messages: k.Unfinished(), Damaged: k.Unfinished()})
		if k.Body != nil {
			own.Parked.Edited++
		}
	}

	tallies := map[string]*tally{} // by topic; nil for one that does not move
	err := index.EachMessage(ctx, parking.Codec{}, func(k *parking.Key, msg *broker.Message) {
		topic := log.topic
		if mayMerge {
			topic = msg.Topic
		}
		t, known := tallies[topic]
		if !known {
			t = p.newTally(topic, log.Partition, partitions)
			tallies[topic] = t
		}
		if t != nil {
			own.Parked.add(Parked{Messages: -1, Damaged: -1})
			t.add(k, msg)
		}
	})
	for _, topic := range slices.Sorted(maps.Keys(tallies)) {
		if tallies[topic] == nil {
			return fmt.Errorf("%w: the keys that are parked on partition %d of %s have messages of %s too; "+
				"seek on both topics together, to a time or an end, or first run weir keys dead-letter --all",
				errNotMoved, log.Partition, plain.Name(log.topic), plain.Name(topic))
		}
		tallies[topic].finish()
	}
	return err
}

// A tally corrects one move by the parked messages of its partition.
type tally struct {
	move   *Move
	source *ops.PartitionLag
	undo   int64
}

// newTally returns nil if the seek does not move the partition.
func (p *Preview) newTally(topic string, partition int32, partitions []ops.PartitionLag) *tally {
	i := indexOfMove(p.Moves, topic, partition)
	if i < 0 {
		return nil
	}
	at := slices.IndexFunc(partitions, func(lag ops.PartitionLag) bool { return lag.Topic == topic && lag.Partition == partition })
	return &tally{move: &p.Moves[i], source: &partitions[at], undo: p.Moves[i].Undo}
}

func (t *tally) add(k *parking.Key, msg *broker.Message) {
	m := t.move
	m.Parked.Messages++
	switch {
	case k.IsReplay():
		m.Parked.Replays++
		return
	case msg.Offset < t.source.Start, msg.Offset >= t.source.End: // the latter is of a topic that has been made again
		m.Parked.Expired++
		m.Skipped++
		return
	case msg.Offset < m.To:
		m.Parked.Skipped++
	default:
		m.Parked.Reread++
	}
	t.undo = min(t.undo, msg.Offset)

	// After a crash a message may be parked and still be unfinished at the source, where it has been counted already.
	if !isFinished(t.source, msg.Offset) {
		return
	}
	m.Forgotten--
	if msg.Offset < m.To {
		m.Skipped++
	} else {
		m.Repeated--
	}
}

func (t *tally) finish() {
	m := t.move
	// Where the messages of a producer's batch share an offset, there are more of them than offsets.
	m.Repeated = max(0, m.Repeated)
	m.Forgotten = max(0, m.Forgotten+finishedBefore(t.source, m.Undo)-finishedBefore(t.source, t.undo))
	m.Undo = t.undo
}

// ErrParkedRemain is wrapped by the error of Preview.Apply if the group has moved, but keys are still parked.
var ErrParkedRemain = errors.New("the group has moved, but keys are still parked, and would run twice and out of order; repeat this seek before the members go on")

// Apply moves the group, and discards what is parked on those partitions. The positions go first,
// since the broker refuses that while a member is at work, and a failure in between then loses no message.
func (p *Preview) Apply(ctx context.Context, b ops.Seeker, group string) error {
	for _, log := range p.doomed {
		if err := log.Prepare(ctx); err != nil {
			return fmt.Errorf("no position was moved, because the parked keys could not be discarded: %w", err)
		}
	}
	moving, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if err := Apply(moving, b, group, p.Moves); err != nil {
		return err
	}
	// Ctrl-C must not stop it half way, and each call has a deadline of its own.
	ctx = context.WithoutCancel(ctx)
	for _, log := range p.doomed {
		if err := parking.Discard(ctx, log.ParkingLog); err != nil {
			return fmt.Errorf("%w: %s", ErrParkedRemain, err.Error()) // a wrapped timeout would be reported in its place
		}
	}
	return nil
}

// DescribeParked returns sentences that say what is parked and what becomes of it, and the warnings.
func (p *Preview) DescribeParked() (sentences []string) {
	add := func(n int64, noun, what string) {
		if n > 0 {
			sentences = append(sentences, "  "+plain.Count(n, noun)+": "+what)
		}
	}
	parked := &p.Parked
	if parked.Keys > 0 {
		sentences = append(sentences, fmt.Sprintf("Parked on these partitions: %s of %s. The seek forgets their attempts and delays, and empties the parking log:",
			plain.Count(parked.Messages, "message"), plain.Count(parked.Keys, "key")))
	}
	add(parked.Reread, "message", "read again from the source, in order")
	add(parked.Skipped, "message", "skipped, and counted above")
	add(parked.Expired, "message", "LOST, since the source no longer has them")
	add(parked.Replays, "replayed dead letter", "LOST")
	add(parked.Damaged, "damaged message", "at offsets that are not known, so skipped if before the new position, and otherwise read again")
	add(parked.Edited, "correction", "LOST, so the source's body runs")
	if parked.Skipped+parked.Expired+parked.Replays > 0 {
		sentences = append(sentences, "To keep parked messages as dead letters, run weir keys dead-letter --all before the members are stopped or drained.")
	}
	return append(sentences, p.Warnings...)
}
