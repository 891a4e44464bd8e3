package sim

import (
	"slices"
	"time"

	"github.com/weir/weir/internal/sched"
)

const (
	// operatorPatience is far longer than the period of faults, an outage and all retries together.
	operatorPatience = 10 * time.Minute
	operatorRound    = 7 * time.Second
)

// operate is the person who answers the alert for held messages. They skip a message only within the
// limit of the promise poison, so one that is held for any other reason still fails the check of progress.
func (w *world) operate() {
	for _, m := range w.members {
		if p := m.process; p != nil {
			p.later(0, p.skipWhatLooksLikeAnOutage)
		}
	}
	w.after(operatorRound, w.operate)
}

// skipWhatLooksLikeAnOutage skips a bad message since whose first failure nothing has succeeded,
// unless it is the only one that has failed.
func (p *process) skipWhatLooksLikeAnOutage() {
	w := p.world
	for _, t := range p.sched.Problems() {
		r := w.app.records[t.ID]
		if !t.Held || r.behaviour == good || p.lastSuccess > t.Since {
			continue
		}
		if w.badMessages() > 1 || slices.Contains(w.history.DeadLetters, r.Message) {
			p.event(sched.Event{Kind: sched.Skip, Serial: t.Serial})
			return
		}
	}
}
