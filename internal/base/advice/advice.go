// Package advice words the advice that several of weir's commands and log lines share.
package advice

import (
	"fmt"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// WithoutPermission returns the promise or feature that is reduced when a member lacks the
// permissions for a use, and the effect that this has.
func WithoutPermission(use broker.Use) (reduced, effect string) {
	switch use {
	case broker.ForDeadLetters:
		return "poison", "a message that cannot be handled is held with its key, and does not become a dead letter"
	case broker.ForQuarantine:
		return "poison", "a message that kills the process is not found, and kills it again"
	case broker.ForProgress:
		return "clean-stop", "the finished messages of an unfinished batch are repeated"
	case broker.ForDeliveryLimit:
		return "outage", "a member stops consuming when a message has come back so often that the broker would soon give it up"
	case broker.ForParking:
		return "no-blocking", "a waiting key's messages stay in memory and can stop its partition, and attempts and delays start again with each owner"
	case broker.ForReplays:
		return "replay", "replayed dead letters wait until a member may read them"
	case broker.ForRenewal:
		return "no-loss", "the broker deletes a dead letter after its retention, 72 hours by default"
	case broker.ForHeartbeats:
		return "takeover", "a dead or frozen member loses its work, but one whose handler is broken keeps it; weir status sees no members"
	case broker.ForCommands:
		return "commands", "pause, drain, set, skip and canary are not obeyed"
	default:
		return "consuming", "nothing is consumed"
	}
}

// CompareClocks returns the finding for two clocks, of which the first is ahead of the other by ahead.
func CompareClocks(one, other string, ahead time.Duration) ops.Finding {
	if ahead.Abs() <= ops.MaxSkew {
		text := fmt.Sprintf("the clocks of %s and %s agree within %v", one, other, ops.MaxSkew)
		return ops.Finding{Check: ops.CheckClocks, Level: ops.OK, Text: text}
	}
	side := "ahead of"
	if ahead < 0 {
		side = "behind"
	}
	text := fmt.Sprintf("the clock of %s is %v %s that of %s, so ages and times mislead", one, ahead.Abs().Round(time.Second), side, other)
	return ops.Finding{Check: ops.CheckClocks, Level: ops.Warning, Text: text, Fix: "run NTP on both machines"}
}
