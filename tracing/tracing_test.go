package tracing_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/tracing"
)

const traceID, spanID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"

func spansOf(t *testing.T, cfg weir.Config) []sdk.ReadOnlySpan {
	b, recorder := memory.New("orders"), tracetest.NewSpanRecorder()
	traced := broker.Message{Key: []byte("a"), Headers: []broker.Header{{Name: "Traceparent", Value: []byte("00-" + traceID + "-" + spanID + "-01")}}}
	testkit.Must(t, b.Publish(t.Context(), "orders", []broker.Message{traced}))
	cfg.Broker, cfg.Group, cfg.Topics = b, "billing", []string{"orders"}
	tracing.Instrument(&cfg, tracing.Options{Provider: sdk.NewTracerProvider(sdk.WithSpanProcessor(recorder)), Forward: true})
	testkit.Start(t, cfg)
	time.Sleep(10 * time.Second)
	return recorder.Ended()
}

func TestEachAttemptContinuesTheProducersTrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var id string
		spans := spansOf(t, weir.Config{Handler: func(ctx context.Context, m *weir.Message) error {
			id = m.ID
			testkit.Contains(t, testkit.Header(m, "traceparent"), trace.SpanContextFromContext(ctx).SpanID().String())
			if m.Attempt == 2 {
				panic("boom")
			}
			return map[int]error{1: errors.New("no")}[m.Attempt]
		}})
		testkit.Equal(t, "spans", len(spans), 3)
		for i, s := range spans {
			testkit.Equal(t, "the span", fmt.Sprintln(s.Name(), s.SpanKind(), s.Parent().TraceID(), s.Parent().SpanID()), fmt.Sprintln("process orders consumer", traceID, spanID))
			testkit.Equal(t, "its status", fmt.Sprint(s.Status()), []string{"{Error no}", "{Error panic}", "{Unset }"}[i])
			attrs := ""
			for _, a := range s.Attributes() {
				attrs += fmt.Sprint(" ", a.Key, "=", a.Value.AsInterface())
			}
			testkit.Contains(t, attrs, "messaging.system=memory", "messaging.operation.type=process", "messaging.destination.name=orders",
				"messaging.consumer.group.name=billing", "messaging.destination.partition.id=0", "messaging.message.id="+id+" ", fmt.Sprint("weir.attempt=", i+1))
		}
	})
}

func TestBatchLinksToItsProducers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		span := spansOf(t, weir.Config{BatchHandler: func(context.Context, []*weir.Message) error { return nil }})[0]
		testkit.Equal(t, "link", span.Links()[0].SpanContext.SpanID().String(), spanID)
		testkit.Equal(t, "has a parent", span.Parent().IsValid(), false)
	})
}
