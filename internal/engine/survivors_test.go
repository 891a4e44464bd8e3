package engine_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/internal/verify/testkit"
)

const (
	quarantineBegan = "quarantine: "
	quarantineEnded = "the quarantine is over"
)

// A brittleLink is one member's connection to the broker.
type brittleLink struct {
	*memory.Broker
	broker.Sink

	mu         sync.Mutex
	claims     []broker.Claim
	disconnect context.CancelFunc
}

func (l *brittleLink) Consume(ctx context.Context, sub broker.Subscription, sink broker.Sink) (err error) {
	l.Sink = sink
	for ctx.Err() == nil && err == nil {
		session, disconnect := context.WithCancel(ctx)
		l.mu.Lock()
		l.disconnect = disconnect
		l.mu.Unlock()
		err = l.Broker.Consume(session, sub, l)
	}
	return err
}

func (l *brittleLink) Open(info broker.ClaimInfo, source broker.Source) broker.Claim {
	c := l.Sink.Open(info, source)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.claims = append(l.claims, c)
	return c
}

// cut ends the member's claims as the restart of a node does. The member connects again, behind the others.
func (l *brittleLink) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.claims {
		c.Lose(errors.New("the node has stopped"))
	}
	l.claims = nil
	l.disconnect()
}

// loseInTurn starts three members, and has each lose the only partition to the next. It returns the first, which then has it again.
func (g *group) loseInTurn(handler weir.Handler) *worker {
	var links []*brittleLink
	var members []*worker
	for _, name := range []string{"a", "b", "c"} {
		link := &brittleLink{Broker: g.broker}
		links = append(links, link)
		members = append(members, g.start(name, func(c *weir.Config) { c.Broker = link }))
		pass(5 * time.Second)
	}
	for _, m := range members {
		m.set(handler)
	}
	for i, link := range links {
		pass(200 * time.Millisecond)
		testkit.Equal(g.t, "the claims of the next to lose them", members[i].claims(), 1)
		link.cut()
	}
	pass(time.Millisecond)
	return members[0]
}

func TestARollingRestartOfTheBrokerIsNoCrashLoop(t *testing.T) {
	inGroup(t, 1, 4, func(t *testing.T, g *group) {
		owner := g.loseInTurn(takes(50 * time.Millisecond))
		pass(5 * time.Second)
		testkit.Equal(t, "the claim is quarantined", owner.Log.Has(quarantineBegan) && !owner.Log.Has(quarantineEnded), false)
		g.finish()
	})
}

func TestAMemberHasNotSurvivedAClaimWhileItsHandlersRun(t *testing.T) {
	inGroup(t, 1, 4, func(t *testing.T, g *group) {
		release := make(chan struct{})
		owner := g.loseInTurn(func(context.Context, *weir.Message) error {
			<-release
			return nil
		})
		pass(20 * time.Second)
		testkit.Equal(t, "the quarantine has begun", owner.Log.Has(quarantineBegan), true)
		testkit.Equal(t, "the quarantine is over", owner.Log.Has(quarantineEnded), false)
		close(release)
		pass(5 * time.Second)
		testkit.Equal(t, "it is over once they have returned", owner.Log.Has(quarantineEnded), true)
	})
}
