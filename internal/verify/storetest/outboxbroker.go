package storetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/weir/weir/broker"
)

// A destination is a broker that keeps what it gets in one list, and fails as a test tells it to.
// Like a real one, it stores the other messages of a call in which one fails.
type destination struct {
	broker.Broker // nil; a relay only publishes

	mu     sync.Mutex
	stored []broker.Message
	fault  func(topic string, m *broker.Message) error
}

// errUnanswered is the fault of a message that is stored, and yet not confirmed.
var errUnanswered = errors.New("the broker has not answered")

func (*destination) Traits() broker.Traits { return broker.Traits{Log: true} }

func (d *destination) Publish(_ context.Context, topic string, msgs []broker.Message) (first error) {
	for _, m := range msgs {
		d.mu.Lock()
		fault := d.fault
		d.mu.Unlock()
		var err error
		if fault != nil {
			err = fault(topic, &m)
		}
		if err == nil || errors.Is(err, errUnanswered) {
			m.Topic = topic
			d.mu.Lock()
			d.stored = append(d.stored, m.Clone())
			d.mu.Unlock()
		}
		if first == nil {
			first = err
		}
	}
	return first
}

func (d *destination) failWith(fault func(topic string, m *broker.Message) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.fault = fault
}

// events returns what it has stored, without the repeats of an id.
func (d *destination) events() []broker.Message {
	d.mu.Lock()
	defer d.mu.Unlock()
	return FirstOfEachID(d.stored)
}

// FirstOfEachID returns msgs without those whose id has come before, as an inbox would see them.
func FirstOfEachID(msgs []broker.Message) []broker.Message {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(msgs), func(m broker.Message) bool {
		isRepeat := seen[m.ID]
		seen[m.ID] = true
		return isRepeat
	})
}

// CheckNumbered returns an error unless the bodies of each key begin with the numbers 0, 1, 2 and so on, in that order.
func CheckNumbered(msgs []broker.Message) error {
	next := map[string]int{}
	for _, m := range msgs {
		number, _, _ := strings.Cut(string(m.Value), " ")
		if want := next[string(m.Key)]; number != strconv.Itoa(want) {
			return fmt.Errorf("key %q has event %.20s where %d is due", m.Key, number, want)
		}
		next[string(m.Key)]++
	}
	return nil
}
