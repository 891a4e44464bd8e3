package engine

import (
	"cmp"
	"errors"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/mask"
	"github.com/weir/weir/internal/engine/logs"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/parking"
	"github.com/weir/weir/internal/sched"
)

// This file has the part of the member's report that is about parking. All of it needs the engine's lock.

// parkingOn returns what is parked on a topic, and what keeps the member from parking there.
func (r *reporter) parkingOn(topic string, claims []sched.ClaimStats) *member.ParkingReport {
	e := r.engine
	census := e.parkedCensus(claims)
	report := &member.ParkingReport{Logs: map[string]map[int32]member.ParkedCount{}, Tenants: census.tenants[topic]}
	listed := 0
	for i := range claims {
		s := &claims[i]
		c := e.claims.byID[s.Claim]
		info := &c.info
		if c.topic() != topic || info.Parking == nil {
			continue
		}
		parked := census.of(s)
		report.Failing += parked.FailingKeys
		report.Postponed += parked.PostponedKeys
		report.NotDue += parked.notDueKeys
		report.Damaged += parked.DamagedKeys
		report.NextDue = earlier(report.NextDue, parked.NextDue)
		if s.Foreign {
			report.Off = member.OffForeign
		} else if s.ParkingFull {
			report.Off = member.OffFull
		}
		if fault := parkingFault(c, s); fault != nil && (report.Fault == nil || fault.Halts) {
			report.Fault = fault
		}
		isOfPattern := e.cfg.Subscription.Pattern != nil
		if s.AwaitsIndex || isOfPattern && s.ParkedKeys == 0 {
			continue
		}
		name, number := info.Parking.Name(), c.number()
		listed++
		if isOfPattern && listed > member.MaxLogs {
			name, number = topic, member.OtherLogs
		}
		if report.Logs[name] == nil {
			report.Logs[name] = map[int32]member.ParkedCount{}
		}
		report.Logs[name][number] = report.Logs[name][number].Plus(member.ParkedCount{Keys: s.ParkedKeys, Messages: s.ParkedMessages, Waiting: parked.WaitingMessages})
	}
	report.Off = cmp.Or(e.whyNoParking(topic), report.Off)
	return report
}

// whyNoParking returns the reason why the member parks nothing on any claim of a topic, or "".
func (e *Engine) whyNoParking(topic string) member.ParkingOff {
	switch {
	case e.cfg.Scheduler.NoParking:
		return member.OffBySetting
	case e.permissions.IsMissing(broker.ForParking, topic):
		return member.OffDenied
	case e.membership.plan.NoParking:
		return member.OffOlderMember
	default:
		return ""
	}
}

// hasParkingFault reports whether a claim's parking log fails. A missing permission is no fault
// while nothing is parked, since the member then works as it would with no parking.
func hasParkingFault(s *sched.ClaimStats) bool {
	isOnlyDenied := errors.Is(s.ParkingError, broker.ErrDenied) && s.ParkedKeys == 0 && !s.AwaitsIndex
	return s.ParkingError != nil && !isOnlyDenied
}

// parkingFault describes the fault of a claim's parking log, or returns nil.
func parkingFault(c *claim, s *sched.ClaimStats) *member.ParkingFault {
	if !hasParkingFault(s) {
		return nil
	}
	return &member.ParkingFault{
		Log: c.info.Parking.Name(), Partition: c.number(), Error: mask.Secrets(logs.Cut(s.ParkingError.Error(), maxReportedError)),
		Halts: s.AwaitsIndex, Unreadable: errors.Is(s.ParkingError, parking.ErrUnreadable),
	}
}

// stuckStates translates the states of parked keys that wait. A Flowing one is between two messages that fail.
var stuckStates = [...]member.StuckState{
	parking.Flowing: member.Retrying, parking.Retrying: member.Retrying, parking.Postponed: member.Postponed,
	parking.Held: member.Held, parking.Stopped: member.Held, parking.Damaged: member.Damaged,
}

// parkedKeys returns the parked keys that people should hear of first.
func (r *reporter) parkedKeys(claims []sched.ClaimStats) (keys []member.ParkedKey) {
	e := r.engine
	for _, k := range e.parkedCensus(claims).gravest {
		c := e.claims.byID[k.claim]
		if c == nil {
			continue
		}
		text := logs.Cut(k.Error.String(), maxReportedError)
		attempt := int(k.Attempt)
		if k.State == parking.Retrying {
			attempt = max(1, attempt-1) // the log has the number of the next
		}
		keys = append(keys, member.ParkedKey{
			Topic: c.info.Topic, Partition: c.info.Partition, Key: logs.Key(k.Name), Tenant: logs.Key(k.Tenant.String()),
			Unordered: sched.LaneID(k.Lane) == sched.Unordered, State: stuckStates[k.State], Attempt: attempt, Messages: k.messages, Stopped: k.State == parking.Stopped,
			Since: time.UnixMilli(k.Since).UTC(), Due: dueTime(k.Due), Error: member.LastError{Text: mask.Secrets(text), Masked: mask.All(text)},
		})
	}
	return keys
}
