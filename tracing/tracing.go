// Package tracing makes an OpenTelemetry span of each attempt, by the conventions for
// messaging. A span continues the trace that the producer has put in the message's headers.
package tracing

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.40.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/mask"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/base/spell"
)

const (
	scope   = "github.com/weir/weir/tracing"
	maxText = 256

	// maxAttributes is how many a span begins with, at most. It only sizes an allocation.
	maxAttributes = 12

	outcomeKey attribute.Key = "weir.outcome"
)

// Options say where spans go.
type Options struct {
	// Provider defaults to otel.GetTracerProvider().
	Provider trace.TracerProvider

	// Propagator defaults to W3C Trace Context and Baggage.
	Propagator propagation.TextMapPropagator

	// Forward puts the span's context in the message's headers, in place of the producer's.
	// It is for a Handler that passes the message on, as those of package handler do.
	Forward bool
}

type tracer struct {
	Options
	trace.Tracer
	system, group string
}

// Instrument wraps the handlers of cfg, its canary's too. cfg needs its Broker and Group.
func Instrument(cfg *weir.Config, opts Options) {
	if opts.Provider == nil {
		opts.Provider = otel.GetTracerProvider()
	}
	if opts.Propagator == nil {
		opts.Propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})
	}
	t := &tracer{Options: opts, Tracer: opts.Provider.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)), group: cfg.Group}
	if cfg.Broker != nil {
		t.system = cfg.Broker.Traits().Name
	}
	t.wrap(&cfg.Handler, &cfg.BatchHandler)
	if cfg.Canary != nil {
		cfg.Canary = new(*cfg.Canary)
		t.wrap(&cfg.Canary.Handler, &cfg.Canary.BatchHandler)
	}
}

// wrap replaces whichever of the two handlers is set with one that makes a span.
func (t *tracer) wrap(one *weir.Handler, batch *weir.BatchHandler) {
	if next := *one; next != nil {
		*one = func(ctx context.Context, m *weir.Message) error {
			// Without a producer's trace it starts its own, whatever span Run was called under.
			ctx = t.Propagator.Extract(trace.ContextWithSpanContext(ctx, trace.SpanContext{}), carrier{m})
			return t.attempt(ctx, []*weir.Message{m}, t.appendAttributes(make([]attribute.KeyValue, 0, maxAttributes), m), nil, func(ctx context.Context) error {
				if t.Forward {
					t.Propagator.Inject(ctx, carrier{m})
				}
				return next(ctx, m)
			})
		}
	}
	if next := *batch; next != nil {
		*batch = func(ctx context.Context, msgs []*weir.Message) error {
			// A span has one parent, so a batch links to its producers instead.
			links := make([]trace.Link, len(msgs))
			for i, m := range msgs {
				links[i] = trace.LinkFromContext(t.Propagator.Extract(context.Background(), carrier{m}), t.appendAttributes(nil, m)...)
			}
			count := []attribute.KeyValue{semconv.MessagingBatchMessageCount(len(msgs))}
			return t.attempt(trace.ContextWithSpanContext(ctx, trace.SpanContext{}), msgs, count, links, func(ctx context.Context) error { return next(ctx, msgs) })
		}
	}
}

var errPanic = errors.New("panic")

// attempt calls run within a new span, and records its outcome there. msgs is the message, or the batch.
func (t *tracer) attempt(ctx context.Context, msgs []*weir.Message, attrs []attribute.KeyValue, links []trace.Link, run func(context.Context) error) (err error) {
	first := msgs[0]
	attrs = append(attrs,
		semconv.MessagingSystemKey.String(t.system), semconv.MessagingOperationName("process"), semconv.MessagingOperationTypeProcess,
		semconv.MessagingDestinationName(first.Topic), semconv.MessagingConsumerGroupName(t.group),
		outcomeKey.String(string(weir.OutcomeDone)), // it is replaced if need be, since to add one later has the SDK copy them all
	)
	spansPartitions := slices.ContainsFunc(msgs, func(m *weir.Message) bool { return m.Partition != first.Partition })
	if first.Offset >= 0 && !spansPartitions {
		attrs = append(attrs, semconv.MessagingDestinationPartitionID(strconv.Itoa(int(first.Partition))))
	}
	ctx, span := t.Start(ctx, "process "+first.Topic, trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(attrs...), trace.WithLinks(links...))
	err = errPanic // stays unless run returns
	defer func() {
		outcome := weir.OutcomeOf(err)
		if outcome != weir.OutcomeDone {
			span.SetAttributes(outcomeKey.String(string(outcome)))
		}
		if outcome != weir.OutcomeDone && outcome != weir.OutcomePostponed && outcome != weir.OutcomeTooEarly {
			span.SetAttributes(semconv.ErrorTypeKey.String(string(outcome)))
			span.SetStatus(codes.Error, mask.Secrets(text(err.Error())))
		}
		span.End()
	}()
	return run(ctx)
}

// text makes s fit for an attribute: short, and valid UTF-8.
func text(s string) string { return strings.ToValidUTF8(plain.Cut(s, maxText), "?") }

// appendAttributes appends the attributes that describe one message.
func (t *tracer) appendAttributes(attrs []attribute.KeyValue, m *weir.Message) []attribute.KeyValue {
	attrs = append(attrs, semconv.MessagingMessageBodySize(len(m.Value)), attribute.Int("weir.attempt", m.Attempt))
	if m.ID != "" {
		attrs = append(attrs, semconv.MessagingMessageID(spell.Short(m.ID, maxText)))
	}
	if route, ok := m.Property(broker.RoutingKey); ok {
		attrs = append(attrs, semconv.MessagingRabbitMQDestinationRoutingKey(text(string(route))))
	}
	if t.system == "kafka" {
		attrs = append(attrs, semconv.MessagingKafkaOffset(int(m.Offset)))
	}
	if t.system == "kafka" && m.Key != nil {
		attrs = append(attrs, semconv.MessagingKafkaMessageKey(spell.Short(string(m.Key), maxText)))
	}
	return attrs
}

// A carrier is a message's headers.
type carrier struct{ *weir.Message }

func (c carrier) Get(name string) string {
	value, _ := c.Header(name)
	return string(value)
}

func (c carrier) Set(name, value string) {
	c.Headers = slices.DeleteFunc(c.Headers, func(h weir.Header) bool { return strings.EqualFold(h.Name, name) })
	c.Headers = append(c.Headers, weir.Header{Name: name, Value: []byte(value)})
}

func (c carrier) Keys() (names []string) {
	for _, h := range c.Headers {
		names = append(names, h.Name)
	}
	return names
}
