package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/verify/testkit"
)

func hostsOf(url string) []string { return strings.Split(strings.TrimPrefix(url, "kafka://"), ",") }
func seeds(url string) kgo.Opt    { return kgo.SeedBrokers(hostsOf(url)...) }

const (
	million = 1_000_000
	workers = 1024
	sleep   = 10 * time.Millisecond
)

func kafkaWorkloads(url string) ([]workload, func(), error) {
	client, err := kgo.NewClient(seeds(url))
	if err != nil {
		return nil, nil, err
	}

	// A log can be read again, so trials on the same data share a topic.
	prefix, filled := testkit.Name(), map[data]string{}
	var topics []string
	prepare := func(t *trial) error {
		t.URL = url
		t.Topic = filled[t.data]
		if t.Topic != "" && !t.Idle {
			return nil
		}
		t.Topic = fmt.Sprint(prefix, "-", len(topics))
		topics = append(topics, t.Topic, t.Topic+".dlq")
		if t.Idle {
			return data{}.fill(url, t.Topic)
		}
		filled[t.data] = t.Topic
		return t.fill(url, t.Topic)
	}
	cleanUp := func() {
		_, _ = kadm.NewClient(client).DeleteTopics(context.Background(), topics...)
		client.Close()
	}

	// with gives each trial what the workload's have in common.
	with := func(common trial, trials ...trial) []trial {
		for i := range trials {
			t := &trials[i]
			t.data = common.data
			t.Sleep = common.Sleep
			t.Tail = common.Tail
			t.Idle = common.Idle
			t.Concurrency = common.Concurrency
		}
		return trials
	}
	weir, franz := trial{Name: "weir", Contender: useWeir}, trial{Name: "bare franz-go loop", Contender: useFranz}
	sleepers := trial{Name: "goroutines that only sleep", Contender: useSleepers}
	java := trial{Name: "Parallel Consumer", Contender: useJava, HeapMB: 512, Sample: million / 2}
	roomyJava := trial{Name: "Parallel Consumer", Contender: useJava, HeapMB: 2048, Sample: million / 5} // 4,096 workers fill the smaller heap
	ranked := trial{Name: "weir", Contender: useWeir, Ranked: true}
	peers := func(sample int) []trial {
		return []trial{
			{Name: "sarama", Contender: useSarama, Sample: sample}, {Name: "kafka-go", Contender: useKafkaGo, Sample: sample / 3},
			{Name: "Watermill", Contender: useWatermill, Sample: cmp.Or(sample, million)},
		}
	}
	scaled := func(name string, d data) trial { return trial{Name: name, Contender: useWeir, data: d} }
	return append([]workload{
		{kafkaJSON, with(trial{data: data{Messages: million, JSON: true}}, append([]trial{franz, weir}, peers(0)...)...), prepare},
		{kafkaEmpty, with(trial{data: data{Messages: 3 * million}}, franz, ranked), prepare},
		{kafkaSleep, with(trial{data: data{Messages: million}, Sleep: sleep, Concurrency: workers},
			append([]trial{sleepers, weir, java}, peers(150)...)...), prepare},
		{kafkaCrowd, append(with(trial{data: data{Messages: million}, Sleep: sleep, Concurrency: 4 * workers}, sleepers, weir, roomyJava),
			trial{Name: "Parallel Consumer, with 1,024", Contender: useJava, HeapMB: 512, Sample: million / 2, data: data{Messages: million}, Sleep: sleep, Concurrency: workers}), prepare},
		{kafkaLarge, with(trial{data: data{Messages: 1000, Size: million}, Sleep: 20 * sleep, Concurrency: 64},
			trial{Name: "in Go", Contender: useWeir}, trial{Name: "weir run", Contender: useCommand}), prepare},
		{"Kafka, 1% of calls take 500 ms", with(trial{data: data{Messages: million}, Sleep: sleep, Tail: true, Concurrency: workers}, sleepers, weir, java), prepare},
		{"Kafka, Zipf keys", with(trial{data: data{Messages: 5000, Zipf: true}, Sleep: sleep, Concurrency: workers},
			trial{Name: "the hottest key alone", Contender: useHottest}, weir), prepare},
		{kafkaHTTP, with(trial{data: data{Messages: 200_000}, Concurrency: 64},
			trial{Name: "bare net/http loop", Contender: useHTTP, Unordered: true}, trial{Name: "net/http with weir's headers", Contender: useHTTP, Unordered: true, Headers: true},
			trial{Name: "weir run --http", Contender: useCommand}, trial{Name: "--batch 100", Contender: useCommand, Args: []string{"--batch=100"}}), prepare},
		{"Kafka, a Python function", pythonTrials(), prepare},
		{"Kafka, idle topic", with(trial{data: data{Messages: 600}, Idle: true}, franz, weir), prepare},
		{"Kafka, scale", []trial{
			scaled("weir, 1 million", data{Messages: million}),
			scaled("ten times the backlog", data{Messages: 10 * million}),
			scaled("ten times the keys", data{Messages: million, Keys: 10 * keys}),
			scaled("ten times the partitions", data{Messages: million, Partitions: 10 * partitions}),
			scaled("messages of 1 MB", data{Messages: 1000, Size: million}),
			scaled("batches that open to 16 MB", data{Messages: million, Size: 1024, Packed: true}),
			{Name: "10 keys, so a full buffer", Contender: useWeir, data: data{Messages: million}, Buffer: true},
		}, prepare},
	}, featureWorkloads(prepare)...), cleanUp, nil
}
