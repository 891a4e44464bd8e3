package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/redis/go-redis/v9"
	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/weir/weir"
	"github.com/weir/weir/dedupe"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/tracing"
)

// This file times single features on Kafka, each beside its floor: a bare loop that has a library do the same work.

// A feature is what a trial turns on.
type feature string

// The features.
const (
	withJSONKey feature = "key"
	withTracing feature = "tracing"
	withDedupe  feature = "dedupe"
	withCanary  feature = "canary"
	withParking feature = "parking"
)

var hugeBodies = data{Messages: 3000, Size: 100_000, KeyInBody: true}

// featureWorkloads need a Redis in RIG_STORE.
func featureWorkloads(prepare func(*trial) error) (workloads []workload) {
	inGo := func(name string, f feature, d data, floor string) {
		workloads = append(workloads, workload{name + ", in Go", []trial{
			{Name: floor, Contender: useFranzFeature, Feature: f, data: d},
			{Name: "weir", Contender: useWeir, Feature: f, data: d, Ranked: true},
		}, prepare})
	}
	small, large := data{Messages: million}, data{Messages: 200_000, Size: 10 * valueSize}
	few, many := data{Messages: 400_000, HeaderCount: 5}, data{Messages: 100_000, HeaderCount: 50}

	inGo("Kafka, empty handler, with 2,560 B", "", large, "franz-go")
	inGo("A key from 10 B of JSON", withJSONKey, data{Messages: million, Partitions: 1, Tiny: true}, "franz-go and gjson")
	inGo("A key from 100 kB of JSON", withJSONKey, hugeBodies, "franz-go and gjson")
	inGo("5 headers", "", few, "franz-go")
	inGo("50 headers", "", many, "franz-go")
	inGo("Tracing, with 5 headers", withTracing, few, "franz-go and OpenTelemetry")
	inGo("Tracing, with 50 headers", withTracing, many, "franz-go and OpenTelemetry")
	inGo("Dedupe in Redis, of 20,000 messages", withDedupe, data{Messages: 20_000}, "franz-go and pipelines of 64")
	inGo("Dedupe in Redis, of 200,000 messages", withDedupe, data{Messages: 200_000}, "franz-go and pipelines of 64")
	inGo("A canary, with 256 B", withCanary, small, "franz-go")
	inGo("A canary, with 2,560 B", withCanary, large, "franz-go")
	inGo("Parking and releasing 150,000 messages", withParking, data{Messages: 165_000, HotKey: true}, "franz-go, by way of a second topic")
	inGo("Parking and releasing 1.5 million messages", withParking, data{Messages: 1_650_000, HotKey: true}, "franz-go, by way of a second topic")

	for _, orders := range []data{{Messages: 500_000, Size: valueSize, JSON: true}, {Messages: 100_000, Size: 10 * valueSize, JSON: true}} {
		size := ", with " + humanize.Comma(int64(orders.Size)) + " B"
		workloads = append(workloads,
			workload{"A filter that keeps half" + size + ", in Go", filterTrials(orders), prepare},
			workload{"Decoding Avro" + size + ", in Go", decodingTrials(inAvro, "twmb/avro", orders), prepare},
			workload{"Decoding Protobuf" + size + ", in Go", decodingTrials(inProtobuf, "protojson", orders), prepare},
			workload{"Decoding JSON Schema" + size + ", in Go", decodingTrials(inJSONSchema, "json.Valid", orders), prepare},
			workload{"Two Python workers, one message at a time" + size, workerTrials(orders), prepare},
			workload{"Two Python workers, 32 messages at a time" + size, fedWorkerTrials(orders), prepare})
	}
	return append(workloads, httpFeatureWorkloads(prepare)...)
}

const canaryPercent = 10

// turnOn gives cfg the trial's feature.
func (m *meter) turnOn(cfg *weir.Config) error {
	switch m.Feature {
	case withJSONKey:
		cfg.Key = weir.JSONField("key")
		if m.Tiny {
			cfg.Handler = func(_ context.Context, msg *weir.Message) error {
				m.handle(msg.BrokerKey)
				return nil
			}
		}
	case withTracing:
		tracing.Instrument(cfg, tracing.Options{Provider: newTracerProvider()})
	case withDedupe:
		marks, _, err := store.OpenDedupe(os.Getenv("RIG_STORE"), cfg.Logger)
		if err != nil {
			return err
		}
		filter, err := dedupe.New(dedupe.Config{Store: marks, Group: cfg.Group, Retention: time.Minute})
		if err != nil {
			return err
		}
		cfg.Handler = filter.Wrap(cfg.Handler)
	case withCanary:
		cfg.Canary = &weir.Canary{Handler: cfg.Handler, Percent: canaryPercent}
	case withParking:
		m.failHotKey(cfg)
	}
	return nil
}

// runFranzFeature is the floor of the trial's feature.
func runFranzFeature(ctx context.Context, m *meter) error {
	switch m.Feature {
	case withJSONKey:
		return pollWithFranz(ctx, m, func(r *kgo.Record) {
			if !gjson.GetBytes(r.Value, "key").Exists() {
				log.Fatal("a body has no key")
			}
			if m.Tiny {
				m.handle(r.Key)
			} else {
				m.handle(r.Value)
			}
		})
	case withTracing:
		return runFranzTraced(ctx, m)
	case withDedupe:
		return runFranzDeduped(ctx, m)
	case withParking:
		handle := func(r *kgo.Record) { m.handle(r.Value) }
		return runFranzParking(ctx, m.trial, handle, handle)
	default:
		return runFranz(ctx, m)
	}
}

// newTracerProvider samples every span, and exports them to nowhere.
func newTracerProvider() trace.TracerProvider {
	return sdktrace.NewTracerProvider(sdktrace.WithBatcher(tracetest.NewNoopExporter()))
}

// runFranzTraced makes a span of each record, with the usual attributes of a consumer's.
func runFranzTraced(ctx context.Context, m *meter) error {
	tracer := newTracerProvider().Tracer("bench")
	return pollWithFranz(ctx, m, func(r *kgo.Record) {
		parent := r.Headers[slices.IndexFunc(r.Headers, func(h kgo.RecordHeader) bool { return h.Key == traceHeader })]
		traced := propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{traceHeader: string(parent.Value)})
		_, span := tracer.Start(traced, "process "+r.Topic, trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(
			attribute.String("messaging.system", "kafka"), attribute.String("messaging.operation.type", "process"),
			attribute.String("messaging.destination.name", r.Topic), attribute.String("messaging.destination.partition.id", strconv.Itoa(int(r.Partition))),
			attribute.Int64("messaging.kafka.offset", r.Offset), attribute.String("messaging.kafka.message.key", string(r.Key)),
		))
		m.handle(r.Value)
		span.End()
	})
}

// runFranzDeduped marks as many records at once as weir has workers, handles them, and marks them again.
func runFranzDeduped(ctx context.Context, m *meter) error {
	options, err := redis.ParseURL(os.Getenv("RIG_STORE"))
	if err != nil {
		return fmt.Errorf("RIG_STORE: %w", err)
	}
	client, group := redis.NewClient(options), testkit.Name()
	var records []*kgo.Record
	markAll := func(value, mode string) {
		pipe := client.Pipeline()
		for _, r := range records {
			pipe.SetArgs(ctx, fmt.Sprint(group, ":", r.Partition, ":", r.Offset), value, redis.SetArgs{Mode: mode, TTL: time.Minute})
		}
		if _, err := pipe.Exec(context.WithoutCancel(ctx)); err != nil {
			log.Fatalf("cannot mark the records: %v", err)
		}
	}
	left := m.Messages
	err = pollWithFranz(ctx, m, func(r *kgo.Record) {
		records = append(records, r)
		left--
		if len(records) < weir.DefaultConcurrency && left > 0 {
			return
		}
		markAll("running", "NX")
		for _, r := range records {
			m.handle(r.Value)
		}
		markAll("done", "")
		records = records[:0]
	})
	return errors.Join(err, client.Close())
}
