package handler

import (
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir/internal/base/child"
	"github.com/weir/weir/internal/base/pause"
)

const memoryInterval = 500 * time.Millisecond

// watchMemory retires the workers that pass MaxMemory, until the pool closes.
func (p *Workers) watchMemory() {
	warnings := rate.Sometimes{Interval: time.Hour}
	for pause.For(p.open, memoryInterval) {
		memory, err := child.MemoryOfGroups()
		if err != nil {
			warnings.Do(func() {
				p.cfg.Logger.Warn("cannot measure the workers' memory, so its limit does not hold", "error", err)
			})
			continue
		}
		p.mu.Lock()
		for _, w := range slices.Clone(p.ready) {
			// One that is too large from its start would be replaced for ever, with no work done.
			if w.messages > 0 && memory[w.group.ID()] > p.cfg.MaxMemory {
				w.retire(causeMaxMemory)
			}
		}
		p.mu.Unlock()
	}
}
