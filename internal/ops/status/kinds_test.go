package status_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/handler"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestAnUnreachableHandlerIsKnownByItsErrorsType(t *testing.T) {
	for name, c := range map[string]struct {
		err     error
		verdict string
	}{
		"wrapped in other words": {fmt.Errorf("charging: %w", handler.ErrAway), "outage/outage"},
		"only the same words":    {errors.New(handler.ErrAway.Error()), "stuck/stuck-key"},
	} {
		onLogAndQueue(t, name, func(t *testing.T, b *faultyBroker) {
			b.publish(1)
			b.start(weir.Config{Handler: func(context.Context, *weir.Message) error { return errors.Join(c.err, weir.Postpone(0)) }})
			time.Sleep(time.Minute)
			expect(t, b.lookOnce(), c.verdict, c.err.Error())
		})
	}
}

// neverConnects is a broker whose first answer to a member does not come.
type neverConnects struct{ *faultyBroker }

func (neverConnects) Consume(ctx context.Context, _ broker.Subscription, _ broker.Sink) error {
	<-ctx.Done()
	return nil
}

func TestAMemberThatConnectsIsGivenTime(t *testing.T) {
	onLogAndQueue(t, "though its topic is missing", func(t *testing.T, b *faultyBroker) {
		testkit.Start(t, weir.Config{Broker: neverConnects{b}, Group: "g", Topics: []string{"missing"}, Handler: testkit.Succeed})
		time.Sleep(3 * time.Second)
		m := b.monitor()
		m.Topics = []string{"missing"}
		s, err := m.Look(t.Context())
		testkit.Must(t, err)
		expect(t, s, "healthy/", "nothing is waiting")

		time.Sleep(time.Minute)
		s, err = m.Look(t.Context())
		testkit.Must(t, err)
		expect(t, s, "stuck/not-ready", "connecting to the broker")
	})
}
