package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"
	"github.com/tidwall/gjson"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/decoding"
	"github.com/weir/weir/internal/sched"
)

// To screen a message is to decode it, take its fields and ask the filter. This file does that for
// one message. It is used only with a decoder or a filter.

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
	failedAt stage // if hasFailed
	err      error // for a verdict other than kept and dropped
	lacks    error // it lacks its key or id
	evidence evidence
	lane     sched.LaneID
}

// hasFailed reports whether the decoder or the filter has refused the message.
func (x *screened) hasFailed() bool { return x.verdict == undecodable || x.verdict == filterFailed }

// encodedOverhead is what a sched.Encoded costs beyond its bytes.
const encodedOverhead = 112

// size returns what the message takes of the buffer.
func (x *screened) size() int {
	if !x.isDecoded {
		return x.view.Size()
	}
	return x.view.Size() + encodedOverhead + len(x.encoded.Key) + len(x.encoded.BrokerKey) + len(x.encoded.Value)
}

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
		x.view = broker.Message{} // Its JSON is counted nowhere, so it must not be kept.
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
		x.failedAt = atDecoder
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
		x.evidence.passed[atDecoder] = 1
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
	at := atFilter
	if len(x.view.Value) == 0 {
		at = atFilterOfEmpty
	}
	keep, err := in.filter.ask(&x.view)
	if err != nil {
		x.verdict = filterFailed
		x.failedAt = at
		x.err = fmt.Errorf("the filter failed: %w", err)
		return
	}
	x.evidence.passed[at] = 1
	if keep {
		return
	}
	x.verdict = dropped
	if _, isCorrected := x.view.Header(broker.HeaderEdited); isCorrected {
		x.verdict = filterFailed
		x.failedAt = at
		x.err = errCorrectionFiltered
	}
}

// errCorrectionFiltered keeps an operator's correction from vanishing. Whoever corrects a body wants it handled.
var errCorrectionFiltered = errors.New("the filter would drop the message with the corrected body")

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
