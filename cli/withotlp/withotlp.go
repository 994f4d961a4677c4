// Package withotlp lets a slim.App export traces and metrics to the address in OTEL_EXPORTER_OTLP_ENDPOINT.
package withotlp

import (
	"context"

	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/subscriber/subscriber/cli/slim"
)

// BackEnd returns the value to pass to [slim.App.Main].
func BackEnd() slim.BackEnd { return slim.BackEnd{TraceExporter: traces, MetricExporter: metrics} }

func traces(ctx context.Context, grpc bool) (sdktrace.SpanExporter, error) {
	if grpc {
		return otlptracegrpc.New(ctx)
	}
	return otlptracehttp.New(ctx)
}

func metrics(ctx context.Context, grpc bool) (sdkmetric.Exporter, error) {
	if grpc {
		return otlpmetricgrpc.New(ctx)
	}
	return otlpmetrichttp.New(ctx)
}
