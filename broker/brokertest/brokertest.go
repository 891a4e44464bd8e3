// Package brokertest is the conformance suite that every driver passes. It runs
// a real Consumer on the driver, since the promises are made of both.
package brokertest

import (
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
)

// A Harness gives the suite a broker to work on.
type Harness struct {
	// Open returns a driver, and closes it at the end of the test.
	Open func(t *testing.T) broker.Broker

	// Create makes a topic or queue. Nil uses the driver's Ensure.
	Create func(t *testing.T, name string, partitions int)

	// Remove deletes every topic or queue whose name starts with prefix. It may be nil.
	Remove func(t *testing.T, prefix string)

	// Exclusive says that Create makes queues that serve one member at a time.
	Exclusive bool

	// FetchesByName says that a member can tell a topic from an earlier one of its name only if it has seen that one go.
	FetchesByName bool

	// Stated is the driver's column of the table in docs/reference/brokers.md, by row. It may be nil.
	Stated map[string]string
}

// Run runs each check that applies to the driver, as a parallel subtest. checks.go lists them. A driver's test
// needs only this call, with a Harness whose Open returns the driver.
func Run(t *testing.T, h Harness) {
	checks := checksOf(h.Open(t), h)
	if h.Stated != nil {
		for _, mismatch := range mismatches(h.Stated, checks) {
			t.Error(mismatch)
		}
	}
	for _, c := range checks {
		if !c.applies {
			continue
		}
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			f := &fixture{harness: h, broker: h.Open(t), topic: testkit.Name()}
			if h.Remove != nil {
				t.Cleanup(func() { h.Remove(t, f.topic) })
			}
			c.run(t, f)
		})
	}
}

// A fixture is one check's broker and topic. Its group has the topic's name.
type fixture struct {
	harness Harness
	broker  broker.Broker
	topic   string
}

func (f *fixture) createTopic(t *testing.T, name string, partitions int) {
	t.Helper()
	if f.harness.Create != nil {
		f.harness.Create(t, name, partitions)
		return
	}
	testkit.Must(t, f.broker.Ensure(t.Context(), broker.Destination{Name: name, Partitions: partitions}))
}

// fill creates the topic with these messages on it.
func (f *fixture) fill(t *testing.T, partitions int, msgs ...broker.Message) {
	t.Helper()
	f.createTopic(t, f.topic, partitions)
	f.publish(t, msgs...)
}

func (f *fixture) publish(t *testing.T, msgs ...broker.Message) {
	t.Helper()
	testkit.Must(t, f.broker.Publish(t.Context(), f.topic, msgs))
}

// config orders Events by key on any broker.
func (f *fixture) config(handler weir.Handler) weir.Config {
	cfg := weir.Config{Broker: f.broker, Topics: []string{f.topic}, Group: f.topic, Handler: handler}
	if !hasKeys(f.broker) {
		cfg.Key = testkit.EventKey
	}
	return cfg
}

func (f *fixture) remaining(t *testing.T) string {
	t.Helper()
	return testkit.Names(testkit.Remaining(t, f.broker, f.topic, f.topic))
}
