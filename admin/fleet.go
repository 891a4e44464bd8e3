package admin

import (
	"github.com/weir/weir"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member"
)

var (
	memberInfo  = gauge("weir_member_info", "1, with this member's id and status.", "member", "status")
	weight      = gauge("weir_weight", "This member's weight, after any fall under load.")
	load        = gauge("weir_load", "This member's load, from 0 to 1.")
	ghost       = gauge("weir_ghost", "1 while this member has handed its work back.", "topic")
	paused      = gauge("weir_paused", "1 while this member is paused or drained by command.")
	controlUp   = gauge("weir_control_plane_up", "1 while heartbeats and commands get through.")
	ignored     = counter("weir_control_ignored_total", "Control messages that were ignored.", "fault")
	missedBeats = counter("weir_missed_heartbeats_total", "This member's heartbeats that were late by a whole interval, or never stored.")
	rateShare   = gauge("weir_rate_share", "Messages a second that this member may start under the group's rate.")

	members       = gauge("weir_group_members", "The group's members; the dead are those of the last 10 minutes.", "verdict")
	ghosts        = gauge("weir_group_ghosts", "Members that have handed their work back.")
	skewed        = gauge("weir_group_skewed_clocks", "Members whose clocks are more than 5 s off.")
	restarting    = gauge("weir_group_restarting", "Services that keep restarting on a host.")
	groupBacklog  = gauge("weir_group_backlog_messages", "The group's unfinished messages.", "topic")
	groupRunnable = gauge("weir_group_runnable_messages", "The group's unfinished messages, but for those of parked keys that wait.", "topic")
	arrivalRatio  = gauge("weir_group_arrival_ratio", "Arrivals to completions, over about 10 s.", "topic")
	timeToDrain   = gauge("weir_group_time_to_drain_seconds", "Time until the backlog is gone; infinite if it is not shrinking.", "topic")
	membersWanted = gauge("weir_group_members_wanted", "Members that would keep up, as far as partitions and keys can use them.", "topic")

	canaryPercent    = gauge("weir_canary_percent", "The part of the keys that goes to the canary.")
	canaryRolledBack = gauge("weir_canary_rolled_back", "1 after the canary has done clearly worse.")
	canaryAttempts   = counter("weir_canary_attempts_total", "The canary's attempts, by outcome.", "outcome")

	fleetFigures = []figure{
		memberInfo, weight, load, ghost, paused, controlUp, ignored, missedBeats, rateShare,
		members, ghosts, skewed, restarting, groupBacklog, groupRunnable, arrivalRatio, timeToDrain, membersWanted,
		canaryPercent, canaryRolledBack, canaryAttempts,
	}
)

// collectFleet puts the figures on the member, its group and its canary.
func collectFleet(stats *weir.Stats, put func(f figure, value float64, labels ...string)) {
	f := &stats.Fleet
	put(memberInfo, 1, f.ID, string(f.Status))
	put(weight, f.Weight)
	put(load, f.Load)
	put(paused, oneIf(f.Status == fleet.Paused || f.Status == fleet.Drained))
	put(controlUp, oneIf(f.Connected))
	put(missedBeats, float64(f.MissedHeartbeats))
	if f.GroupRate != nil {
		put(rateShare, f.GroupRate.Share)
	}
	for fault, n := range f.Ignored {
		put(ignored, float64(n), string(fault))
	}
	for _, t := range stats.Topics {
		put(ghost, oneIf(f.Topics[t.Topic] == fleet.Ghost), label(t.Topic))
	}

	if s := f.Summary; s != nil {
		put(members, float64(s.Alive), string(member.Alive))
		put(members, float64(s.Suspect), string(member.Suspect))
		put(members, float64(s.Dead), string(member.Dead))
		put(ghosts, float64(s.Ghosts))
		put(skewed, float64(s.Skewed))
		put(restarting, float64(len(s.Restarting)))
		for _, t := range stats.Topics {
			d := s.Topics[t.Topic].Demand
			topic := label(t.Topic)
			put(groupBacklog, float64(d.Backlog), topic)
			put(groupRunnable, float64(d.Runnable()), topic)
			put(arrivalRatio, d.Ratio(), topic)
			put(timeToDrain, d.SecondsToDrain(), topic)
			put(membersWanted, float64(d.Wanted), topic)
		}
	}

	if c := stats.Canary; c != nil {
		put(canaryPercent, c.Percent*oneIf(!c.RolledBack))
		put(canaryRolledBack, oneIf(c.RolledBack))
		put(canaryAttempts, float64(c.Done), string(weir.OutcomeDone))
		put(canaryAttempts, float64(c.Failed), string(weir.OutcomeFailed))
	}
}
