package pulsar

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"github.com/weir/weir/broker"
)

// Recovering empty messages (see dropped.go) depends on what the client writes to its log, and a program that embeds weir may be
// built with any later client. So with a version that weir's tests have not run on, a member first sends itself an
// empty message, and takes no partition until that has come through.
const (
	clientModule = "github.com/apache/pulsar-client-go"
	testedClient = "v0.20.0"
)

var errEmptyDropped = errors.New("the client dropped an empty message without weir noticing")

var hasTestedClient = sync.OnceValue(func() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.ContainsFunc(info.Deps, func(m *debug.Module) bool {
		return m.Path == clientModule && m.Version == testedClient && m.Replace == nil
	})
})

// checkClient returns nil once the client is known to lose no empty message.
func (m *member) checkClient(ctx context.Context) error {
	if hasTestedClient() || m.broker.clientChecked.Load() {
		return nil
	}
	// The probes of a member's topics would have one name, by which the client's log could not tell them apart.
	m.broker.probing.Lock()
	defer m.broker.probing.Unlock()
	if m.broker.clientChecked.Load() {
		return nil
	}
	if err := m.probeClient(ctx); err != nil {
		return fmt.Errorf("this program has a version of %s that weir does not know, and the check that it loses no message failed; go get %[1]s@%s needs no check: %w",
			clientModule, testedClient, err)
	}
	m.broker.clientChecked.Store(true)
	return nil
}

// probeClient sends an empty message, and waits until it arrives. It uses the topic of the group's summaries,
// which keeps nothing, and whose readers skip an empty note.
func (m *member) probeClient(ctx context.Context) error {
	t, err := m.broker.ensure(ctx, m.broker.feedTopic(m.topic.Sub.Group, broker.Summaries), 0, "")
	if err != nil {
		return err
	}
	part := t.part(0)
	probe, err := openConsumer(ctx, m.client, pulsar.ConsumerOptions{
		Topic: part.url(), Name: m.topic.Sub.Member, SubscriptionName: "weir-probe-" + rand.Text(), SubscriptionMode: pulsar.NonDurable, ReceiverQueueSize: 10,
	})
	if err != nil {
		return err
	}
	defer runWithin(closeTimeout, probe.Close)
	var sent pulsar.MessageID
	err = m.broker.producers.use(ctx, m.broker, part, nil, func(p *producer) (err error) {
		sent, err = p.Send(ctx, &pulsar.ProducerMessage{Payload: []byte{}})
		return classify(err)
	})
	if err != nil {
		return err
	}
	return probe.awaitEntry(ctx, offsetOf(sent))
}

// awaitEntry returns nil once the entry has come, as a message or as a dropped entry.
func (c *consumer) awaitEntry(ctx context.Context, offset int64) error {
	timeout := time.After(requestTimeout)
	for {
		select {
		case in := <-c.Chan():
			if offsetOf(in.ID()) == offset {
				return nil
			}
		case <-c.wake:
			if c.hasDropped(offset) {
				return nil
			}
		case <-timeout:
			return errEmptyDropped
		case <-c.broken:
			return errDisconnected
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
