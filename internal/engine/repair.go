package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/decoding"
	"github.com/weir/weir/internal/base/errtext"
	"github.com/weir/weir/internal/base/spell"
	"github.com/weir/weir/internal/parking"
	"github.com/weir/weir/internal/sched"
)

// correctionTimeout is how long a corrected body waits for its schema. The member reads no other command meanwhile.
const correctionTimeout = 5 * time.Second

// repairActions translates a command's actions to the scheduler's.
var repairActions = map[fleet.RepairAction]sched.RepairAction{
	fleet.RetryFirst: sched.RetryNow, fleet.DeadLetterFirst: sched.DeadLetterFirst, fleet.DeadLetterAll: sched.DeadLetterAll,
}

// repair does this member's part of what an operator asks for keys that wait, and returns how many keys and messages that was.
// The error says why it has refused a corrected body.
func (e *Engine) repair(command *fleet.Repair, part *fleet.RepairMember) (keys int, messages int64, err error) {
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

	var hasTenant func(string) bool
	if command.Tenant != "" {
		tenant, err := spell.Parse(command.Tenant)
		if err != nil {
			return 0, 0, err
		}
		hasTenant = tenant.Matches
	}
	hasError := func(text, key string) bool { return errtext.Matches(text, key, command.Error) }
	for _, topic := range command.Topics {
		r := sched.Repair{
			Action: repairActions[command.Action], Body: command.Body,
			Topic: topic, Error: hasError, Tenant: hasTenant, Pins: pins,
		}
		if err := e.encodeCorrection(&r); err != nil {
			return keys, messages, err
		}
		e.step(sched.Event{Kind: sched.Mend, Repair: &r})
		keys += r.Keys
		messages += r.Messages
	}
	return keys, messages, nil
}

// encodeCorrection encodes a repair's corrected body with the schema of its message, if that is in memory.
// The tools cannot do that for a key that is not parked, since they do not have its message.
func (e *Engine) encodeCorrection(r *sched.Repair) error {
	in := e.intake
	if r.Body == nil || in.decoder == nil {
		return nil
	}
	e.mu.Lock()
	m := e.loop.sched.FirstMessage(r)
	e.mu.Unlock()
	if m == nil {
		return nil
	}
	if in.key != nil {
		m.Key = m.BrokerKey
		m.BrokerKey = nil
	}

	ctx, cancel := context.WithTimeout(e.background.ctx, correctionTimeout)
	defer cancel()
	body, err := decoding.Encode(ctx, in.decoder, m, r.Body)
	if err != nil {
		return err
	}
	parking.Edit(m, body)
	var x screened
	in.screen(ctx, m, &x)
	if errors.Is(x.err, errCorrectionFiltered) {
		return x.err
	}
	if x.err != nil {
		return fmt.Errorf("with the corrected body: %w", x.err)
	}
	var b screenedBatch
	in.add(&b, &x, m)
	b.detach()
	r.Body = body
	r.Decoded = &b.arrivals[0]
	return nil
}
