package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/embedded"
	"github.com/weir/weir/internal/testkit"
)

func seeds(url string) kgo.Opt {
	return kgo.SeedBrokers(strings.Split(strings.TrimPrefix(url, "kafka://"), ",")...)
}

func kafkaWorkloads(url string) ([]workload, func(), error) {
	fake, err := embedded.Start()
	if err != nil {
		return nil, nil, err
	}
	client, err := kgo.NewClient(seeds(url))
	if err != nil {
		return nil, nil, err
	}

	// A log can be read again, so trials of one size share a topic.
	prefix, filled := testkit.Name(), map[string]bool{}
	var topics []string
	on := func(url string) func(*trial) error {
		return func(t *trial) error {
			t.URL, t.Topic = url, fmt.Sprint(prefix, "-", t.Messages)
			if filled[url+t.Topic] {
				return nil
			}
			filled[url+t.Topic], topics = true, append(topics, t.Topic, t.Topic+".dlq")
			return fill(url, t.Topic, t.Messages)
		}
	}
	cleanUp := func() {
		_, _ = kadm.NewClient(client).DeleteTopics(context.Background(), topics...)
		client.Close()
		fake.Close()
	}

	const million = 1_000_000
	empty := func(n int) []trial {
		return []trial{
			{Name: "bare franz-go loop", Contender: useFranz, Messages: n},
			{Name: "weir", Contender: useWeir, Messages: n},
			{Name: "weir, Concurrency 1,024", Contender: useWeir, Messages: n, Concurrency: 1024},
			{Name: "weir, with OnAttempt, so no sprints", Contender: useWeir, Messages: n, Scheduled: true},
		}
	}
	return []workload{
		{"Kafka, 10 ms handler", []trial{
			{Name: "1,024 goroutines that only sleep", Contender: useSleepers, Messages: million / 2, Concurrency: 1024, Sleep: 10 * time.Millisecond},
			{Name: "weir, Concurrency 1,024", Contender: useWeir, Messages: million / 2, Concurrency: 1024, Sleep: 10 * time.Millisecond},
		}, on(url)},
		{"Kafka, empty handler", empty(3 * million), on(url)},
		{"Kafka, memory", []trial{
			{Name: "weir, backlog of 1 million", Contender: useWeir, Messages: million},
			{Name: "weir, backlog of 10 million", Contender: useWeir, Messages: 10 * million},
			{Name: "weir, 10 keys, so a full buffer", Contender: useWeir, Messages: 3 * million, Buffer: true},
		}, on(url)},
		{"kfake, empty handler", empty(3 * million), on(fake.URL)},
	}, cleanUp, nil
}

// runFranz is the loop from franz-go's documentation, with its defaults.
func runFranz(ctx context.Context, m *meter) error {
	client, err := kgo.NewClient(seeds(m.URL), kgo.ConsumerGroup(testkit.Name()), kgo.ConsumeTopics(m.Topic))
	if err != nil {
		return err
	}
	defer client.Close()
	for ctx.Err() == nil {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil && !errors.Is(err, context.Canceled) {
			return err
		}
		fetches.EachRecord(func(r *kgo.Record) { m.handle(r.Value) })
	}
	return nil
}
