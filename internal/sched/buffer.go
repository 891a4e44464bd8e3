package sched

// buffer counts what all claims hold together.
type buffer struct {
	held, bytes int
	wasFull     bool

	received    int64 // bytes, ever
	sharedBytes int   // of the entries that are not detached
	swept       int64 // received, at the last search for stragglers
}

func (b *buffer) add(size int) {
	b.received += int64(size)
	b.held++
	b.bytes += size
	b.sharedBytes += size
}

// drop takes out messages that are not detached.
func (b *buffer) drop(count, bytes int) {
	b.held -= count
	b.bytes -= bytes
	b.sharedBytes -= bytes
}

func (b *buffer) remove(e *entry) {
	if b.drop(1, e.Size); e.detached {
		b.sharedBytes += e.Size
	}
}

// detachStragglers keeps the limit in bytes honest. A message shares its
// allocations with its neighbours, and keeps them alive, so stuck ones could
// pin many times their own size. Once the finished messages that came after
// one outweigh a sixteenth of the buffer, it gets a copy of its own bytes.
func (s *Scheduler) detachStragglers() {
	b := &s.buffer
	slack := int64(s.cfg.MaxBytes / 16)
	if b.received-b.swept < slack/2 {
		return
	}
	b.swept = b.received
	horizon := b.received - int64(b.sharedBytes) - slack
	for _, c := range s.claims {
		for c.incoming.len() > 0 && c.incoming.first().mark < horizon {
			s.admit(c)
		}
		for ; c.shared != nil && c.shared.mark < horizon; c.shared = c.shared.newer {
			e := c.shared
			if e.detached = true; !e.running {
				e.Message = new(e.Message.Clone())
			}
			b.sharedBytes -= e.Size
		}
	}
}
