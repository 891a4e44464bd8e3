// Package demo is "weir demo". It consumes a shop's order events with three kinds of trouble in the handler,
// and checks the result. With --keep it then runs a live group for the dashboard to show.
package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/internal/verify/embedded"
	"github.com/weir/weir/internal/verify/history"
)

// Topic holds the order events.
const Topic = "orders"

const (
	group       = "billing"
	deadLetters = Topic + "." + group + ".dlq"
	orders      = 2000
	partitions  = 3
	attempts    = 4
	usualTime   = 20 * time.Millisecond
	slowTime    = 1500 * time.Millisecond
	timeLimit   = 25 * time.Second

	slowOrder   = "order-7"
	flakyOrder  = "order-13"
	poisonOrder = "order-42"
	poisonStep  = 1
)

var steps = []string{"created", "paid", "packed", "shipped"}

type event struct {
	Order  string `json:"order_id"`
	Step   int    `json:"step"`
	Status string `json:"status"`
}

// A Shop is an embedded broker with the events on it.
type Shop struct {
	URL string

	server   *embedded.Kafka
	broker   *kafka.Broker
	recorder *history.Recorder
	notes    chan string // lines from the handlers, for Run to pass on
}

// Open starts the broker and publishes the events.
func Open(ctx context.Context) (*Shop, error) {
	server, err := embedded.Start(liveRetention)
	if err != nil {
		return nil, err
	}
	s := &Shop{URL: server.URL, server: server, notes: make(chan string, 64)}
	if s.broker, err = kafka.Open(s.URL); err != nil {
		server.Close()
		return nil, err
	}
	if err := s.publish(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func orderName(n int) string { return fmt.Sprintf("order-%d", n+1) }

func (s *Shop) publish(ctx context.Context) error {
	if err := s.broker.Ensure(ctx, broker.Destination{Name: Topic, Partitions: partitions}); err != nil {
		return err
	}
	// Each moment has one step of several orders, so an order's events follow each other closely, as on a busy day.
	var msgs []broker.Message
	for moment := range orders + len(steps) {
		for step, status := range steps {
			n := moment - step
			if n >= 0 && n < orders {
				body, _ := json.Marshal(event{orderName(n), step, status})
				msgs = append(msgs, broker.Message{Key: []byte(orderName(n)), Value: body})
			}
		}
	}
	return s.broker.Publish(ctx, Topic, msgs)
}

// Close stops the broker.
func (s *Shop) Close() {
	_ = s.broker.Close()
	s.server.Close()
}

// Intro says what is about to happen.
func (s *Shop) Intro() string {
	return fmt.Sprintf("%d events of %d orders wait on %d partitions of an embedded broker.\n", orders*len(steps), orders, partitions) +
		fmt.Sprintf("The handler takes %v for each, and runs %d at a time. But:\n", usualTime, weir.DefaultConcurrency) +
		fmt.Sprintf("  %-9s is slow: each of its events takes %v\n", slowOrder, slowTime) +
		fmt.Sprintf("  %-9s is flaky: each of its events fails once\n", flakyOrder) +
		fmt.Sprintf("  %-9s has a poison event, which makes the handler panic\n", poisonOrder)
}

// handle is the demo's handler. It records each attempt, and makes the trouble that Intro announces.
func (s *Shop) handle(ctx context.Context, m *weir.Message) error {
	var e event
	if err := json.Unmarshal(m.Value, &e); err != nil {
		return weir.Permanent(err)
	}
	succeeded := false
	end := s.recorder.Begin(history.Message{Key: e.Order, Seq: e.Step}, "")
	defer func() { end(succeeded) }()

	delay := usualTime
	switch {
	case e.Order == slowOrder:
		delay = slowTime
	case e.Order == flakyOrder && m.Attempt == 1:
		s.note(e, "failed, and will be retried before the order's next event")
		return errors.New("the payment gateway timed out")
	case e.Order == poisonOrder && e.Step == poisonStep:
		s.note(e, fmt.Sprintf("made the handler panic, on attempt %d of %d", m.Attempt, attempts))
		panic("a price of minus one")
	}
	select {
	case <-time.After(delay):
	case <-ctx.Done():
		return ctx.Err()
	}
	succeeded = true
	if e.Order == slowOrder {
		s.note(e, "is done at last; no other order waited for it")
	}
	return nil
}

// note queues a line about an event for the user. It drops the line rather than hold up a handler.
func (s *Shop) note(e event, what string) {
	select {
	case s.notes <- fmt.Sprintf("%5.1fs  %s %q %s", s.recorder.Now().Seconds(), e.Order, e.Status, what):
	default:
	}
}

// Progress is how far a Run has come.
type Progress struct{ Total, Done, Dead, Failed, Running int }

// Run consumes the events, and checks the promises. It passes each line about a troubled order to note,
// and its progress to show, both on the caller's goroutine.
func (s *Shop) Run(ctx context.Context, note func(string), show func(Progress)) (Report, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeLimit, errors.New("the demo ran out of time"))
	defer cancel()
	s.recorder = history.NewRecorder()
	cfg := weir.Config{Group: group, Topics: []string{Topic}, Attempts: attempts, Handler: s.handle}
	err := s.consume(ctx, cfg, func(stats weir.Stats) bool {
		for len(s.notes) > 0 {
			note(<-s.notes)
		}
		p := Progress{Total: orders * len(steps), Done: s.recorder.Done(), Failed: int(stats.Topics[0].Attempts[weir.OutcomeFailed])}
		for _, n := range stats.Topics[0].DeadLetters {
			p.Dead += int(n)
		}
		for _, claim := range stats.Claims {
			p.Running += claim.Running
		}
		show(p)
		return p.Done+p.Dead >= p.Total
	})
	if err != nil {
		return Report{}, err
	}
	elapsed := s.recorder.Now()
	dead, err := s.readDeadLetters(ctx)
	return s.check(elapsed, dead), err
}

// consume runs a Consumer until finished, which it polls, returns true.
func (s *Shop) consume(ctx context.Context, cfg weir.Config, finished func(weir.Stats) bool) error {
	cfg.Broker = s.broker
	cfg.Logger = slog.New(slog.DiscardHandler)
	cfg.DrainTimeout = time.Second
	c, err := weir.New(cfg)
	if err != nil {
		return err
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	result := make(chan error, 1)
	go func() { result <- c.Run(running) }()
	for {
		select {
		case <-time.After(50 * time.Millisecond):
			if running.Err() == nil && finished(c.Stats()) {
				stop()
			}
		case err := <-result:
			return errors.Join(err, context.Cause(ctx))
		}
	}
}

// readDeadLetters returns the events in the dead-letter topic. The check goes by those, and does not trust the Consumer's counts.
func (s *Shop) readDeadLetters(ctx context.Context) ([]history.Message, error) {
	var mu sync.Mutex
	var dead []history.Message
	cfg := weir.Config{Group: "audit", Topics: []string{deadLetters}, Handler: func(_ context.Context, m *weir.Message) error {
		var e event
		err := json.Unmarshal(m.Value, &e)
		mu.Lock()
		defer mu.Unlock()
		dead = append(dead, history.Message{Key: e.Order, Seq: e.Step})
		return weir.Permanent(err)
	}}
	err := s.consume(ctx, cfg, func(stats weir.Stats) bool {
		behind := slices.ContainsFunc(stats.Claims, func(c weir.ClaimStats) bool { return c.Backlog > 0 })
		return stats.Topics[0].Attempts[weir.OutcomeDone] > 0 && !behind
	})
	return dead, err
}
