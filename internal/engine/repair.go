package engine

import (
	"time"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/errtext"
	"github.com/weir/weir/internal/sched"
)

// repairActions translates a command's actions to the scheduler's.
var repairActions = map[fleet.RepairAction]sched.RepairAction{
	fleet.RetryFirst: sched.RetryNow, fleet.DeadLetterFirst: sched.DeadLetterFirst, fleet.DeadLetterAll: sched.DeadLetterAll,
}

// repair does this member's part of what an operator asks for keys that wait, and returns how many keys and messages that was.
func (e *Engine) repair(command *fleet.Repair, part *fleet.RepairMember) (keys int, messages int64) {
	var pins sched.Pins
	pins.Serials = part.Serials
	if parked := command.Parked; parked != nil {
		pins.Run = parked.Run
		pins.Head = parked.Head
	}
	if part.Before != 0 {
		// The scheduler's clock does not follow the wall clock's steps, so only the age is carried over.
		pins.Before = e.clock.now() - time.Since(time.UnixMilli(part.Before))
	}

	hasError := func(text, key string) bool { return errtext.Matches(text, key, command.Error) }
	for _, topic := range command.Topics {
		r := sched.Repair{
			Action: repairActions[command.Action], Body: command.Body,
			Topic: topic, Error: hasError, Tenant: command.Tenant, Pins: pins,
		}
		e.step(sched.Event{Kind: sched.Mend, Repair: &r})
		keys += r.Keys
		messages += r.Messages
	}
	return keys, messages
}
