package memory

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// parkedRecords are what a group has appended to the parking log of one partition.
type parkedRecords struct {
	records []broker.ParkingRecord
	next    int64
}

// A parkingLog implements broker.ParkingLog.
type parkingLog struct {
	broker    *Broker
	partition *partition
	group     string
}

// ParkingLogs implements ops.ParkingStore.
func (b *Broker) ParkingLogs(_ context.Context, group, topic string) (logs []ops.ParkingLog, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, p := range b.topics[topic] {
		if p.parked[group] != nil {
			logs = append(logs, ops.ParkingLog{ParkingLog: parkingLog{b, p, group}, Partition: p.index})
		}
	}
	return logs, nil
}

// DeleteParked deletes a group's parking logs of a topic, as an operator might by mistake.
func (b *Broker) DeleteParked(group, topic string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, p := range b.topics[topic] {
		delete(p.parked, group)
	}
}

func (l parkingLog) Name() string { return l.partition.topic + "." + l.group + ".parked" }

// with calls fn with the log's records, under the broker's lock.
func (l parkingLog) with(fn func(*parkedRecords) error) error {
	l.broker.mu.Lock()
	defer l.broker.mu.Unlock()
	stored := l.partition.parked[l.group]
	if stored == nil {
		return fmt.Errorf("memory: topic %q: %w", l.Name(), broker.ErrNoDestination)
	}
	return fn(stored)
}

// from returns the records at or after a position.
func (p *parkedRecords) from(position int64) []broker.ParkingRecord {
	first := p.next - int64(len(p.records))
	return p.records[min(max(position, first), p.next)-first:]
}

func (l parkingLog) Last(context.Context) (last *broker.ParkingRecord, err error) {
	err = l.with(func(p *parkedRecords) error {
		if n := len(p.records); n > 0 {
			last = new(p.records[n-1])
		}
		return nil
	})
	return last, err
}

func (l parkingLog) Read(_ context.Context, from int64) (records []broker.ParkingRecord, err error) {
	err = l.with(func(p *parkedRecords) error {
		size := 0
		for _, r := range p.from(from) {
			records = append(records, r)
			size += len(r.Data)
			if size >= broker.MaxParkingRecord {
				break
			}
		}
		return nil
	})
	return records, err
}

func (l parkingLog) Prepare(context.Context) error {
	l.broker.mu.Lock()
	defer l.broker.mu.Unlock()
	if err := l.broker.faultOf(l.Name()); err != nil {
		return err
	}
	if l.partition.parked[l.group] == nil {
		l.partition.parked[l.group] = &parkedRecords{}
	}
	return nil
}

func (l parkingLog) Append(_ context.Context, data []byte) (position int64, err error) {
	err = l.with(func(p *parkedRecords) error {
		if err := l.broker.faultOf(l.Name()); err != nil {
			return err
		}
		position = p.next
		p.next++
		p.records = append(p.records, broker.ParkingRecord{Position: position, Data: bytes.Clone(data)})
		return nil
	})
	return position, err
}

func (l parkingLog) Trim(_ context.Context, before int64) error {
	return l.with(func(p *parkedRecords) error {
		p.records = slices.Clone(p.from(before))
		return nil
	})
}

func (parkingLog) Retention(context.Context) time.Duration { return 0 }
