package engine

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"
	"github.com/tidwall/gjson"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/decoding"
	"github.com/weir/weir/internal/sched"
)

// To screen a message is to decode it, take its fields and ask the filter. This file does that for
// one message, and gathers the results for the scheduler. It is used only with a decoder or a filter.

// A verdict is what comes of screening a message.
type verdict uint8

const (
	kept verdict = iota
	dropped
	unavailable // the decoder cannot fetch its schema now
	undecodable
	filterFailed
)

// A screened is a message after screening. It shares its bytes with the message that it was made from.
type screened struct {
	view      broker.Message // as the handler gets it
	encoded   sched.Encoded  // set if isDecoded
	isDecoded bool

	verdict  verdict
	err      error // for a verdict other than kept and dropped
	lacks    error // it lacks its key or id
	evidence evidence
	lane     sched.LaneID
}

// hasFailed reports whether the decoder or the filter has refused the message.
func (x *screened) hasFailed() bool { return x.verdict == undecodable || x.verdict == filterFailed }

// screens reports whether there is a decoder or a filter.
func (in *intake) screens() bool { return in.decoder != nil || in.filter != nil }

// screen overwrites x with what comes of m. It blocks only to fetch a schema, and not once ctx has ended.
func (in *intake) screen(ctx context.Context, m *broker.Message, x *screened) {
	*x = screened{view: *m}
	var key, value []byte
	if in.decoder != nil {
		key, value = in.decode(ctx, m, x)
	}
	x.lacks = in.takeFields(&x.view)
	if in.filter != nil && x.verdict == kept {
		in.applyFilter(x)
	}
	if x.verdict == dropped {
		return
	}
	x.lane = in.laneOf(&x.view, x.lacks == nil)
	if key == nil && value == nil {
		return
	}

	x.isDecoded = true
	x.encoded = sched.Encoded{Key: m.Key, BrokerKey: m.BrokerKey, Value: m.Value, Properties: m.Properties}
	switch {
	case in.key != nil:
		x.encoded.Key = x.view.Key
		x.encoded.BrokerKey = m.Key
	case key != nil && in.ordered && !in.byPartition:
		x.encoded.Lane = in.laneOf(m, true)
		if len(key) > 0 && key[0] == '{' {
			x.lane = keyLane(hashOfRecord(key))
		}
	}
}

// decode gives x the JSON of m, and returns the parts that it has replaced. A message whose value
// cannot be decoded still gets its key, so that it keeps its place in that key's order.
func (in *intake) decode(ctx context.Context, m *broker.Message, x *screened) (key, value []byte) {
	key, value, err := decoding.Decode(ctx, in.decoder, m)
	if err != nil && !decoding.IsUnavailable(err) {
		x.verdict = undecodable
		x.err = fmt.Errorf("cannot be decoded: %w", err)
		key, err = decoding.Key(ctx, in.decoder, m)
	}
	switch {
	case err != nil && decoding.IsUnavailable(err):
		x.verdict = unavailable
		x.err = err
	case value != nil:
		x.view.Value = value
		x.view.Properties = withJSONType(m.Properties)
		x.evidence.decoded = true
	case x.verdict == kept && len(m.Value) > 0:
		x.evidence.plain = 1
	}
	if key != nil {
		x.view.Key = key
	}
	return key, value
}

// onlyJSONType are the properties of a decoded message that had none. They are read only.
var onlyJSONType = []broker.Header{{Name: broker.ContentType, Value: []byte("application/json")}}

// withJSONType returns properties in which the content type is JSON.
func withJSONType(properties []broker.Header) []broker.Header {
	if len(properties) == 0 {
		return onlyJSONType
	}
	isType := func(h broker.Header) bool { return h.Name == broker.ContentType }
	return append(slices.DeleteFunc(slices.Clone(properties), isType), onlyJSONType...)
}

// applyFilter asks the filter about x.
func (in *intake) applyFilter(x *screened) {
	keep, err := in.filter.ask(&x.view)
	if err != nil {
		x.verdict = filterFailed
		x.err = fmt.Errorf("the filter failed: %w", err)
		return
	}
	x.evidence.filtered = true
	if !keep {
		x.verdict = dropped
	}
}

// ask calls f, and turns a panic into an error.
func (f Filter) ask(m *broker.Message) (keep bool, err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v", r)
		}
	}()
	return f(m)
}

// hashOfRecord hashes a key that is a JSON object. It passes over the order of the fields and those that are
// null, so that the key keeps its lane when its schema is rearranged or gains an optional field.
func hashOfRecord(key []byte) (sum uint64) {
	gjson.ParseBytes(key).ForEach(func(name, value gjson.Result) bool {
		if value.Type != gjson.Null {
			var d xxhash.Digest
			d.ResetWithSeed(xxhash.Sum64String(name.Str))
			_, _ = d.WriteString(value.Raw)
			sum += d.Sum64()
		}
		return true
	})
	return sum
}

const (
	// maxScreened is the most messages that are screened before the scheduler gets them.
	maxScreened = 256

	// maxScreenedBytes is about the most that those take.
	maxScreenedBytes = 1 << 20

	// encodedOverhead is what a sched.Encoded costs beyond its bytes.
	encodedOverhead = 112
)

// A screenedBatch gathers screened messages for one step of the scheduler.
type screenedBatch struct {
	// next is where a message is screened, before it is added.
	next screened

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

// hasRoom reports whether another message may be added, if the scheduler has room for so many bytes.
func (b *screenedBatch) hasRoom(room int) bool {
	return b.count() < maxScreened && b.bytes < min(room, maxScreenedBytes)
}

// add adds b.next. If that has an error, it is added as a message that is to blame for it.
func (in *intake) add(b *screenedBatch, m *broker.Message) {
	x := &b.next
	b.evidence.add(x.evidence)
	if x.verdict == dropped {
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
		a.Size = encodedOverhead + len(x.encoded.Key) + len(x.encoded.BrokerKey) + len(x.encoded.Value)
		b.encoded = append(b.encoded, x.encoded)
	}
	a.Size += x.view.Size()
	b.bytes += a.Size
	b.views = append(b.views, x.view)
	b.arrivals = append(b.arrivals, a)
}

// addReady screens and adds the first of n messages that need no schema fetched and cause no error, as far as there is room.
func (in *intake) addReady(b *screenedBatch, room, n int, at func(i int) *broker.Message) {
	for b.count() < n && b.hasRoom(room) {
		m := at(b.count())
		in.screen(in.noWait, m, &b.next)
		if b.next.err != nil {
			return
		}
		in.add(b, m)
	}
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
