package sched

// buffer counts the buffered messages of all claims together.
type buffer struct {
	messages, bytes int
	wasFull         bool

	received    int64 // all the bytes that have ever arrived
	sharedBytes int   // of the entries that are not detached
	swept       int64 // received, at the last search for stragglers
}

// add counts a message that has arrived.
func (b *buffer) add(size int) {
	b.received += int64(size)
	b.addCopy(size)
}

// addCopy counts a copy of a buffered message.
func (b *buffer) addCopy(size int) {
	b.messages++
	b.bytes += size
	b.sharedBytes += size
}

// drop takes out messages that are not detached.
func (b *buffer) drop(count, bytes int) {
	b.messages -= count
	b.bytes -= bytes
	b.sharedBytes -= bytes
}

// remove takes out one entry.
func (b *buffer) remove(e *entry) {
	b.drop(1, e.Size)
	if e.detached {
		b.sharedBytes += e.Size
	}
}

// detachStragglers gives a message a copy of its own bytes, once the finished messages that came after it
// outweigh a sixteenth of the buffer. A message shares its allocations with its neighbours and keeps them
// alive, so without this, slow ones could pin many times the limit in bytes.
func (s *Scheduler) detachStragglers() {
	b := &s.buffer
	slack := int64(s.cfg.MaxBytes / 16)
	if b.received-b.swept < slack/2 {
		return
	}
	b.swept = b.received
	horizon := b.received - int64(b.sharedBytes) - slack
	for _, c := range s.claims {
		for c.parking.state != loadingIndex && c.incoming.len() > 0 && c.incoming.first().position < horizon {
			s.admit(c)
		}
		for ; c.oldestShared != nil && c.oldestShared.position < horizon; c.oldestShared = c.oldestShared.newer {
			e := c.oldestShared
			e.detached = true
			e.Encoded = e.Encoded.clone()
			if e.job == nil {
				e.Message = new(e.Message.Clone())
			}
			b.sharedBytes -= e.Size
		}
	}
}
