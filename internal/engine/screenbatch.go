package engine

import (
	"sync"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/engine/logs"
	"github.com/weir/weir/internal/sched"
)

const (
	// maxScreened is the most messages that are screened before the scheduler gets them.
	maxScreened = 256

	// maxScreenedBytes is about the most that those take.
	maxScreenedBytes = 1 << 20
)

// A screenedBatch gathers screened messages for one step of the scheduler.
type screenedBatch struct {
	// views and arrivals have the same length. Until detach, they point to memory that is not theirs.
	views    []broker.Message
	arrivals []sched.Arrival
	encoded  []sched.Encoded // of the arrivals that have one, in order
	bytes    int

	filtered      []int64 // receipts
	filteredBytes int
	evidence      evidence
	hasKept       bool // a message has passed the filter
}

var screenedBatches = sync.Pool{New: func() any { return new(screenedBatch) }}

// notDetached marks an arrival whose Encoded is still in screenedBatch.encoded.
var notDetached = new(sched.Encoded)

// count returns how many messages have been added.
func (b *screenedBatch) count() int { return len(b.views) + len(b.filtered) }

// add adds x, which has come of m. If it has an error, it is added as a message that is to blame for that.
func (in *intake) add(b *screenedBatch, x *screened, m *broker.Message) {
	b.evidence.add(x.evidence)
	if x.verdict == dropped {
		if _, isReplay := m.Header(broker.HeaderReplays); isReplay {
			in.log.Warn("the filter drops a replayed dead letter, which is now gone", logs.Where(m))
		}
		b.filtered = append(b.filtered, m.Receipt)
		b.filteredBytes += m.Size()
		return
	}

	a := sched.Arrival{Receipt: m.Receipt, Stamp: stampOf(m), Lane: x.lane}
	if x.err != nil {
		a.Invalid = &sched.Invalid{Kind: sched.Rejected, Err: x.err}
	} else {
		b.hasKept = true
		a.Invalid = lacking(x.lacks)
	}
	if in.tenant != nil && x.err == nil {
		a.Tenant = in.tenantOf(&x.view)
	}
	if x.isDecoded {
		if in.rawBody {
			x.view.Value = m.Value
			x.view.Properties = m.Properties
			x.view.BrokerKey = m.Key
		}
		a.Encoded = notDetached
		b.encoded = append(b.encoded, x.encoded)
	}
	a.Size = x.size()
	b.bytes += a.Size
	b.views = append(b.views, x.view)
	b.arrivals = append(b.arrivals, a)
}

// detach gives the arrivals copies of their messages, and of those messages' original bytes.
func (b *screenedBatch) detach() {
	encoded := b.encoded
	for first := 0; first < len(b.views); {
		slab := copySlab(b.views[first:])
		arrivals := b.arrivals[first : first+len(slab)]
		decoded := 0
		for i := range slab {
			arrivals[i].Message = &slab[i]
			if arrivals[i].Encoded != nil {
				decoded++
			}
		}
		copies := copyEncoded(encoded[:decoded])
		for i := range arrivals {
			if arrivals[i].Encoded != nil {
				arrivals[i].Encoded = &copies[0]
				copies = copies[1:]
			}
		}
		encoded = encoded[decoded:]
		first += len(slab)
	}
}

// reset empties the batch, and keeps its memory.
func (b *screenedBatch) reset() {
	clear(b.views)
	clear(b.arrivals)
	clear(b.encoded)
	*b = screenedBatch{views: b.views[:0], arrivals: b.arrivals[:0], encoded: b.encoded[:0], filtered: b.filtered[:0]}
}
