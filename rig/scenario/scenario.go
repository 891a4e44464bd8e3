// Package scenario has the tests that run real weir processes, and are the same
// on every broker.
package scenario

import (
	"slices"
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// A Target is a kind of topic or queue on the server.
type Target struct {
	// Open returns a driver, and closes it at the end of the test.
	Open func(t *testing.T) broker.Broker

	// Create makes a topic, of three partitions where it can, and removes it and
	// all that is named after it at the end of the test.
	Create func(t *testing.T) string

	// Foreign publishes lines of events through another language's client.
	Foreign func(t *testing.T, topic string, lines []string)

	// Flags are what "weir run" needs on this broker to keep events in key order.
	Flags []string
}

// Run starts "weir run" on a topic, whose group has the same name.
func (g Target) Run(t *testing.T, topic string, args ...string) *harness.Process {
	t.Helper()
	return harness.Weir(t, slices.Concat([]string{"run", "--topic", topic, "--group", topic, "--admin", "127.0.0.1:0"}, g.Flags, args)...)
}

func linesOf(msgs []broker.Message) []string {
	lines := make([]string, len(msgs))
	for i, m := range msgs {
		lines[i] = string(m.Value)
	}
	return lines
}

// fill creates a topic with events on it.
func (g Target) fill(t *testing.T, keys, perKey int) (topic string, published map[string]int) {
	t.Helper()
	topic = g.Create(t)
	msgs, published := testkit.Events(keys, perKey)
	harness.Publish(t, linesOf(msgs), "--topic", topic, "--key", "json:key")
	return topic, published
}
