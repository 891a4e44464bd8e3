package weir

import "github.com/weir/weir/internal/sched"

// A task is a job, with the copies of its messages that the handler gets.
type task struct {
	job   *sched.Job
	claim *claim
	ctx   *attemptContext
	msg   *Message
	batch []*Message
}

// A copier makes the handlers' copies. With those, a handler may keep or change
// its message, and the retry and the dead letter are still the original. Copies
// are cut from small slabs, so each costs a fraction of an allocation, and one
// that is kept pins little.
type copier struct {
	slots []slot
	spent int // bytes that the current slab of slots points to

	bytes []byte
}

type slot struct {
	ctx attemptContext
	msg Message
}

const (
	slabSlots = 60
	slabBytes = 32 << 10
)

func (c *copier) task(cl *claim, job *sched.Job, batch bool) task {
	first := c.copy(job.Items[0].Message)
	t := task{job: job, claim: cl, ctx: &first.ctx, msg: &first.msg}
	if batch {
		t.batch = append(make([]*Message, 0, len(job.Items)), t.msg)
		for _, item := range job.Items[1:] {
			t.batch = append(t.batch, &c.copy(item.Message).msg)
		}
	}
	return t
}

func (c *copier) copy(m *Message) *slot {
	if len(c.slots) == 0 || c.spent > slabBytes {
		n := min(slabSlots, 1+slabBytes/(1+len(m.Value)))
		c.slots, c.spent = make([]slot, n), 0
	}
	s := &c.slots[0]
	c.slots = c.slots[1:]

	s.msg = *m
	s.msg.Key, s.msg.BrokerKey, s.msg.Value = c.clone(m.Key), c.clone(m.BrokerKey), c.clone(m.Value)
	s.msg.Headers, s.msg.Properties = c.cloneHeaders(m.Headers), c.cloneHeaders(m.Properties)
	return s
}

func (c *copier) cloneHeaders(headers []Header) []Header {
	if len(headers) == 0 {
		return nil
	}
	clones := make([]Header, len(headers))
	for i, h := range headers {
		clones[i] = Header{Name: h.Name, Value: c.clone(h.Value), Typed: h.Typed}
	}
	return clones
}

// clone keeps nil apart from empty: on Kafka the first is a tombstone.
func (c *copier) clone(b []byte) []byte {
	n := len(b)
	c.spent += n
	switch {
	case b == nil:
		return nil
	case n == 0 || n > slabBytes/8:
		return append([]byte{}, b...)
	case n > len(c.bytes):
		c.bytes = make([]byte, slabBytes)
	}
	clone := c.bytes[:n:n]
	c.bytes = c.bytes[n:]
	copy(clone, b)
	return clone
}
