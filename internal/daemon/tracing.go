package daemon

import (
	"context"
	"log/slog"
	"net/url"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.40.0"

	"github.com/weir/weir"
	"github.com/weir/weir/tracing"
)

// flushTimeout is how long a stop waits for the last spans.
const flushTimeout = 2 * time.Second

// addTracing has cfg's handlers send spans to a collector, and does nothing without one. stop sends the last spans.
// The SDK's own variables set the rest, such as the sampler.
func addTracing(ctx context.Context, collector *url.URL, cfg *weir.Config, log *slog.Logger) (stop func(), err error) {
	if collector == nil {
		return func() {}, nil
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("cannot export spans; consuming goes on", "error", err) }))
	exporter, err := otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(collector.String()))
	if err != nil {
		return nil, err
	}
	service, err := resource.New(ctx, resource.WithAttributes(semconv.ServiceName(cfg.Service)), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return nil, err
	}
	provider := trace.NewTracerProvider(trace.WithBatcher(exporter), trace.WithResource(service))
	tracing.Instrument(cfg, tracing.Options{Provider: provider, Forward: true})
	return func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		defer cancel()
		_ = provider.Shutdown(ctx) // The error handler above logs a failure.
	}, nil
}
