package doctor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/parking"
)

// parkingTimeout is how long the parking logs of all topics may take to read.
const parkingTimeout = 15 * time.Second

// checkParking reads the index of each parking log, as a new owner would. It says nothing of a topic on which nothing is parked.
func checkParking(ctx context.Context, f *ops.Findings, b broker.Broker, group string, topics []string) {
	store, ok := b.(ops.ParkingStore)
	if !ok {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, parkingTimeout)
	defer cancel()
	for _, topic := range topics {
		logs, err := store.ParkingLogs(ctx, group, topic)
		if err != nil {
			addUnread(f, topic, err)
			continue
		}
		checkParkingLogs(ctx, f, topic, logs)
	}
}

func checkParkingLogs(ctx context.Context, f *ops.Findings, topic string, logs []ops.ParkingLog) {
	var keys, damaged int
	var messages int64
	allRead := true
	for _, log := range logs {
		index, err := parking.ReadIndex(ctx, log.ParkingLog)
		if errors.Is(err, parking.ErrUnreadable) {
			f.Add(ops.CheckParking, ops.Problem, fmt.Sprintf("no member can start on partition %d of %q, because of its parking log %q: %v", log.Partition, topic, log.Name(), err),
				"use the newest version of weir that has run in this group; if the log is damaged, weir seek gives up what is parked in it")
			allRead = false
			continue
		}
		if err != nil {
			addUnread(f, topic, err)
			allRead = false
			break
		}
		for _, k := range index.Keys {
			keys++
			messages += k.Unfinished()
			if k.State == parking.Damaged {
				damaged++
			}
		}
	}
	switch {
	case damaged > 0:
		f.Add(ops.CheckParking, ops.Problem, fmt.Sprintf("on %q, a parked message that cannot be read holds %s", topic, plain.Count(damaged, "key")),
			"weir keys list names them, and weir keys dead-letter lets a key go on without the message")
	case keys > 0 && allRead:
		f.Add(ops.CheckParking, ops.OK, fmt.Sprintf("the parking logs of %q can be read, and have %s of %s", topic, plain.Count(messages, "message"), plain.Count(keys, "key")), "")
	}
}

// addUnread reports parking logs that could not be read. A missing permission or topic is left to the driver's checks.
func addUnread(f *ops.Findings, topic string, err error) {
	if errors.Is(err, broker.ErrDenied) || errors.Is(err, broker.ErrNoDestination) {
		return
	}
	f.Add(ops.CheckParking, ops.Unknown, fmt.Sprintf("what is parked of %q is unknown: %s", topic, brokerurl.Redact(err.Error())), "check whether a node of the broker is down, and try again")
}

// checkMembersPark reports each live member that fails to park. Its permissions may differ from the doctor's.
func checkMembersPark(f *ops.Findings, peers []member.Peer) {
	for _, p := range peers {
		if p.Verdict != member.Alive || p.Report == nil {
			continue
		}
		for _, t := range p.Report.Topics {
			switch report := t.Parking; {
			case report == nil:
			case report.Fault != nil:
				f.Add(ops.CheckParking, ops.Problem, fmt.Sprintf("member %s cannot use the parking log %q: %s", p.ID, report.Fault.Log, report.Fault.Error),
					"mend what the error names, or run weir setup if the log is missing; the member keeps trying")
			case report.Off == member.OffDenied:
				f.Add(ops.CheckParking, ops.Warning, fmt.Sprintf("member %s lacks the permission to park, so a key of %q that waits can hold up others", p.ID, t.Topic),
					"grant the permissions that weir setup --print lists")
			}
		}
	}
}
