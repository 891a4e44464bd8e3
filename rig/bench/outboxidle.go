package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/outbox"
)

const insertEvent = "INSERT INTO weir_outbox (topic, msg_key, body) VALUES (?, ?, repeat('x', 256))"

// measureIdle measures how soon a relay publishes a lone event, what it costs with none, and what it does to the handlers' commits.
func (o *outboxBench) measureIdle(ctx context.Context) error {
	const span = 5 * time.Second
	if _, err := o.db.Exec(ctx, "TRUNCATE weir_outbox"); err != nil {
		return err
	}
	delays, err := o.timeLoneEvents(ctx, 300)
	if err != nil {
		return err
	}
	cpu, idleErr := o.withRelay(func() error {
		time.Sleep(2 * span)
		return nil
	})
	var beside float64
	_, besideErr := o.withRelay(func() (err error) {
		beside, err = o.commitRate(ctx, span)
		return err
	})
	alone, aloneErr := o.commitRate(ctx, span)
	fmt.Print("\n", plain.Table([]string{"idle relay to " + o.broker.Traits().Name, "result"}, [][]string{
		{"  from commit to the broker's confirmation, p50", delays[len(delays)/2].Round(10 * time.Microsecond).String()},
		{"  the same, p99", delays[len(delays)*99/100].Round(10 * time.Microsecond).String()},
		{"  its CPU over 10 s, with its start", fmt.Sprintf("%.1f%% of a core", 100*cpu.Seconds()/(2*span).Seconds())},
		{"  commits of one event on 4 connections, with no relay", fmt.Sprintf("%.0f a second", alone)},
		{"  the same, while the relay publishes them", fmt.Sprintf("%.0f a second", beside)},
	}))
	return errors.Join(idleErr, besideErr, aloneErr)
}

// A timedBroker says when each Publish is confirmed.
type timedBroker struct {
	broker.Broker
	confirmed chan time.Time
}

func (b timedBroker) Publish(ctx context.Context, topic string, msgs []broker.Message) error {
	err := b.Broker.Publish(ctx, topic, msgs)
	if err == nil {
		b.confirmed <- time.Now()
	}
	return err
}

// timeLoneEvents returns the sorted delays of n events, each from before its commit.
func (o *outboxBench) timeLoneEvents(ctx context.Context, n int) (delays []time.Duration, err error) {
	timed := timedBroker{o.broker, make(chan time.Time, n)}
	relay, err := outbox.NewRelay(outbox.Config{DB: o.db, Broker: timed, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithTimeout(ctx, 2*time.Minute)
	var running errgroup.Group
	running.Go(func() error { return relay.Run(ctx) })
	defer func() {
		stop()
		err = errors.Join(err, running.Wait())
	}()
	for i := range n + 1 {
		time.Sleep(rand.N(40 * time.Millisecond)) // so that commits fall anywhere between two polls
		began := time.Now()
		if _, err := o.db.Exec(ctx, insertEvent, o.topic, "key"); err != nil {
			return nil, err
		}
		select {
		case at := <-timed.confirmed:
			if i > 0 { // the first has waited for the lease and the connections
				delays = append(delays, at.Sub(began))
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	slices.Sort(delays)
	return delays, nil
}

func (o *outboxBench) commitRate(ctx context.Context, span time.Duration) (float64, error) {
	var commits atomic.Int64
	var writers errgroup.Group
	began := time.Now()
	for range 4 {
		writers.Go(func() error {
			for time.Since(began) < span {
				if _, err := o.db.Exec(ctx, insertEvent, o.topic, fmt.Sprint("key-", commits.Add(1)%keys)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := writers.Wait()
	return float64(commits.Load()) / time.Since(began).Seconds(), err
}
