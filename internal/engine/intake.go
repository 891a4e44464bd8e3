package engine

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/decoding"
	"github.com/weir/weir/internal/base/field"
	"github.com/weir/weir/internal/base/timestamp"
	"github.com/weir/weir/internal/engine/logs"
	"github.com/weir/weir/internal/parking"
	"github.com/weir/weir/internal/sched"
)

// tenantlessLimit is how many messages must lack a tenant, with none that has one, before the field is taken for a mistake.
const tenantlessLimit = 100

// intake turns a driver's messages into the scheduler's arrivals. It needs no lock.
type intake struct {
	key, id, tenant Field

	// These are for screen.go. Under noWait the decoder fetches no schema.
	decoder broker.Decoder
	rawBody bool
	filter  Filter
	noWait  context.Context
	cost    screeningCost

	ordered     bool
	byPartition bool

	// keylessInOrder says that the messages with no key run in order among themselves.
	keylessInOrder bool

	// tenantless counts the messages that lack a tenant, until one has it and sets tenantFound.
	// tenantError is the field's error when the warning was logged, or nil.
	tenantless  atomic.Int64
	tenantFound atomic.Bool
	tenantError atomic.Pointer[string]

	// lookedEncoded says that checkEncoding has warned.
	lookedEncoded atomic.Bool

	log *slog.Logger
}

func newIntake(cfg *Config, log *slog.Logger) *intake {
	return &intake{
		key: cfg.Key, id: cfg.ID, tenant: cfg.Tenant,
		decoder: cfg.Decoder, rawBody: cfg.RawBody, filter: cfg.Filter, noWait: decoding.NoWait(),
		ordered:        cfg.Subscription.Ordered,
		byPartition:    cfg.Order == orderPartition,
		keylessInOrder: cfg.isLog() || cfg.Key != nil,
		log:            log,
	}
}

// prepare returns an arrival for each of msgs, with a copy of the message. It reuses the memory
// of arrivals, whose elements must be zero.
func (in *intake) prepare(arrivals []sched.Arrival, msgs []broker.Message) []sched.Arrival {
	arrivals = slices.Grow(arrivals[:0], len(msgs))[:len(msgs)]
	if in.id != nil || in.key != nil {
		for i := range msgs {
			arrivals[i].Invalid = lacking(in.takeFields(&msgs[i]))
		}
	}
	if in.tenant != nil {
		for i := range msgs {
			arrivals[i].Tenant = in.tenantOf(&msgs[i])
		}
	}
	for first := 0; first < len(msgs); {
		slab := copySlab(msgs[first:])
		for i := range slab {
			m, a := &slab[i], &arrivals[first+i]
			a.Message = m
			a.Receipt = m.Receipt
			a.Stamp = stampOf(m)
			a.Size = m.Size()
			a.Lane = in.laneOf(m, a.Invalid == nil)
		}
		first += len(slab)
	}
	return arrivals
}

// checkEncoding warns once if there is no decoder, and the first of some messages seems to need one.
func (in *intake) checkEncoding(msgs []broker.Message) {
	if in.decoder != nil || len(msgs) == 0 || in.lookedEncoded.Load() {
		return
	}
	if m := &msgs[0]; field.NeedsRegistry(m.Value) && !in.lookedEncoded.Swap(true) {
		in.log.Warn("a body has a schema registry's prefix, and is not decoded; give --schema-registry, unless the handler decodes it", "topic", m.Topic)
	}
}

// lacking returns the Invalid of a message for which takeFields has returned err.
func lacking(err error) *sched.Invalid {
	if err == nil {
		return nil
	}
	return &sched.Invalid{Kind: sched.LacksField, Err: err}
}

// takeFields gives m the key and id that the user's fields find in it, or says which it lacks.
func (in *intake) takeFields(m *broker.Message) (invalid error) {
	if in.id != nil {
		id, err := in.id.take(m)
		if err != nil {
			invalid = fmt.Errorf("no id: %w", err)
		} else {
			m.ID = string(id)
		}
	}
	if in.key != nil {
		key, err := in.key.take(m)
		if err != nil {
			key = nil
			invalid = fmt.Errorf("no key: %w", err)
		}
		m.BrokerKey = m.Key
		m.Key = key
	}
	return invalid
}

// tenantOf returns a message's tenant. Those that name none count as one tenant together.
func (in *intake) tenantOf(m *broker.Message) parking.Text {
	name, err := in.tenant.take(m)
	if !in.tenantFound.Load() {
		in.checkTenant(err)
	}
	if err != nil {
		return parking.Text{}
	}
	name = field.Canonical(name)
	return parking.TextOf(string(name[:min(len(name), parking.MaxName)]))
}

// checkTenant takes the tenant field's error for one message, and warns once if all the first messages lack the field.
func (in *intake) checkTenant(err error) {
	switch {
	case err == nil:
		in.tenantFound.Store(true)
	case in.tenantless.Add(1) == tenantlessLimit:
		in.tenantError.Store(new(logs.ErrorText(err)))
		in.log.Warn("no message has had a tenant so far, so all count as one; check --tenant", "messages", tenantlessLimit, "error", logs.ErrorText(err))
	}
}

// take calls f, and turns a panic into an error.
func (f Field) take(m *broker.Message) (value []byte, err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v", r)
		}
	}()
	return f(m)
}

// laneOf returns the lane in which a message waits for those that must run before it.
func (in *intake) laneOf(m *broker.Message, valid bool) sched.LaneID {
	switch {
	case !in.ordered:
		return sched.Unordered
	case in.byPartition, len(m.Key) == 0 && valid && in.keylessInOrder:
		return sched.PartitionLane
	case len(m.Key) == 0:
		return sched.Unordered
	}
	key := m.Key
	if in.key != nil { // the broker's own key is compared as bytes, as the broker has done
		key = field.Canonical(key)
	}
	return keyLane(xxhash.Sum64(key))
}

// keyLane returns the lane of the key with this hash.
func keyLane(hash uint64) sched.LaneID {
	return max(sched.FirstKeyLane, sched.LaneID(hash)&^sched.ReplayBit)
}

// markReplays moves arrivals to their keys' lanes for replays.
func markReplays(arrivals []sched.Arrival) {
	for i := range arrivals {
		if a := &arrivals[i]; a.Lane != sched.Unordered {
			a.Lane |= sched.ReplayBit
		}
	}
}

// stampOf returns a message's time in Unix milliseconds, or 0 if it has none that can be true.
func stampOf(m *broker.Message) int64 {
	if !timestamp.IsPlausible(m.Time) {
		return 0
	}
	return m.Time.UnixMilli()
}
