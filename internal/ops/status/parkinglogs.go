package status

import (
	"context"
	"errors"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/parking"
)

// Parked messages are settled at their source, so the broker's lag leaves them out. Each parking log is
// counted once: from the report of a live member that has it, or else from its last record.

// maxLogReads is how many parking logs are read at once.
const maxLogReads = 8

// storedLogs are a topic's parking logs that were read from the broker. With an error they may not be all.
type storedLogs struct {
	view, topic string
	logs        []storedLog
	err         error
}

// A storedLog is what one parking log holds.
type storedLog struct {
	logID
	parking.Count

	// namesIt says that no other log of the topic has its name.
	namesIt bool
}

// A logID names a parking log. In a member's report the partition is that of a claim, which may be a shard's number.
type logID struct {
	name      string
	partition int32
}

// reportedLogs are what the live members say of a topic's parking logs.
type reportedLogs map[logID]reportedLog

type reportedLog struct {
	member.ParkedCount
	motion *member.Motion
}

// logsOf returns the parking logs that members report. During a handover two may report the same.
func logsOf(members []topicMember) reportedLogs {
	logs := reportedLogs{}
	for _, m := range members {
		for name, counts := range m.parking().Logs {
			if isPattern(m.Topic) {
				name = "" // the number alone tells which it is
			}
			for partition, count := range counts {
				if partition == member.OtherLogs {
					count = count.Plus(logs[logID{name, partition}].ParkedCount)
				}
				logs[logID{name, partition}] = reportedLog{count, m.motion()}
			}
		}
	}
	return logs
}

// has reports whether a member reports the log.
func (r reportedLogs) has(log *storedLog) bool {
	if _, found := r[log.logID]; found || !log.namesIt {
		return found
	}
	for id := range r {
		if id.name == log.name {
			return true
		}
	}
	return false
}

// reportsAllLogs reports whether the members have a claim on every part of a topic, and have said what is parked there.
func (f *facts) reportsAllLogs(topic string, members []topicMember) bool {
	own := filter(f.described.Parts, func(p ops.PartitionLag) bool { return f.patterns.viewName(p.Topic) == topic })
	if isPattern(topic) { // whose members list only the logs that have keys
		return !slices.ContainsFunc(own, func(p ops.PartitionLag) bool {
			return !slices.ContainsFunc(members, func(m topicMember) bool { return m.ID == p.Owner && m.Parking != nil })
		})
	}
	parts := len(own)
	for _, m := range members {
		if m.isUnordered() {
			return false // where members share a queue, one that has gone may have left a log
		}
		parts = max(parts, m.motion().Shards)
	}
	return len(logsOf(members)) >= parts
}

// readParkingLogs reads the parking logs that no live member reports. It changes nothing in f.
func (m *Monitor) readParkingLogs(ctx context.Context, f *facts) ([]storedLogs, error) {
	store, ok := m.Broker.(ops.ParkingStore)
	if !ok || f.describeFailed {
		return nil, nil
	}
	var all []storedLogs
	reported := map[string]reportedLogs{}
	for _, t := range f.topics {
		members := f.membersOn(t.Name)
		if slices.Contains(f.described.Missing, t.Name) || f.reportsAllLogs(t.Name, members) {
			continue
		}
		reported[t.Name] = logsOf(members)
		if !isPattern(t.Name) {
			all = append(all, storedLogs{view: t.Name, topic: t.Name})
		}
		for _, topic := range slices.Sorted(maps.Keys(f.matchedBy(t.Name))) {
			all = append(all, storedLogs{view: t.Name, topic: topic})
		}
	}
	if len(all) == 0 {
		return nil, nil
	}
	return m.parkingLogs.read(ctx, func(ctx context.Context) ([]storedLogs, error) {
		var reads errgroup.Group
		reads.SetLimit(maxLogReads)
		for i := range all {
			stored := &all[i]
			reads.Go(func() error {
				stored.logs, stored.err = m.countParked(ctx, store, stored, reported[stored.view])
				return ctx.Err()
			})
		}
		return all, reads.Wait()
	})
}

// countParked counts what is in each of a topic's parking logs, but for those that members report.
func (m *Monitor) countParked(ctx context.Context, store ops.ParkingStore, of *storedLogs, reported reportedLogs) ([]storedLog, error) {
	logs, err := store.ParkingLogs(ctx, m.Group, of.topic)
	if err != nil {
		return nil, err
	}
	withName := map[string]int{}
	for _, log := range logs {
		withName[log.Name()]++
	}
	counts := make([]storedLog, len(logs))
	var reads errgroup.Group
	reads.SetLimit(maxLogReads)
	for i, log := range logs {
		counts[i] = storedLog{logID: logID{log.Name(), log.Partition}, namesIt: withName[log.Name()] == 1}
		if isPattern(of.view) {
			counts[i] = storedLog{logID: logID{partition: member.NumberInPattern(of.topic, log.Partition)}}
		}
		if reported.has(&counts[i]) {
			continue
		}
		reads.Go(func() (err error) {
			counts[i].Count, err = parking.Totals(ctx, forGlances(log.ParkingLog))
			return err
		})
	}
	return counts, reads.Wait()
}

// A glancer is a parking log whose Last has to write, and that also has a way to do without.
type glancer interface {
	Glance(ctx context.Context) (*broker.ParkingRecord, error)
}

type glancingLog struct {
	broker.ParkingLog
	glancer
}

func (l glancingLog) Last(ctx context.Context) (*broker.ParkingRecord, error) { return l.Glance(ctx) }

// forGlances returns a log that does not grow by being looked at. Its last record may be a moment old.
func forGlances(log broker.ParkingLog) broker.ParkingLog {
	if g, ok := log.(glancer); ok {
		return glancingLog{log, g}
	}
	return log
}

// addStoredLogs adds the result of readParkingLogs to the facts.
func (f *facts) addStoredLogs(all []storedLogs, err error) {
	const what = "the number of parked messages: "
	if err != nil {
		f.addGap(what + describeError(err))
		return
	}
	f.storedLogs = map[string][]storedLog{}
	failed := map[string]bool{} // one error stands for all topics of a pattern
	for _, stored := range all {
		f.storedLogs[stored.view] = append(f.storedLogs[stored.view], stored.logs...)
		switch {
		case stored.err == nil, failed[stored.view]:
			continue
		case errors.Is(stored.err, broker.ErrDenied):
			f.unknown = append(f.unknown, what+describeError(stored.err)) // that is how it is set up, and no sign of a fault
		default:
			f.addGap(what + describeError(stored.err))
		}
		failed[stored.view] = true
	}
}

// countParked sets a view's counts of parked keys. Its parts must be known.
func (f *facts) countParked(v *topicView) {
	v.parkedOn = map[int32]member.ParkedCount{}
	add := func(partition int32, n member.ParkedCount) {
		v.parkedOn[partition] = v.parkedOn[partition].Plus(n)
		v.parked = v.parked.Plus(n)
	}
	reported := logsOf(v.members)
	if v.isNarrowed {
		v.keepOwnLogs(reported)
	}
	for id, log := range reported {
		add(v.partitionOf(log.motion, id.partition), log.ParkedCount)
	}
	for _, log := range f.storedLogs[v.topic] {
		if !reported.has(&log) {
			add(log.partition, member.ParkedCount{Keys: int(log.Keys), Messages: log.Messages})
		}
	}
}
