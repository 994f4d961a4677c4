package slim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/cli/internal/backend"
	"github.com/subscriber/subscriber/ops"
)

type telemetry struct {
	linked    backend.Set
	options   []subscriber.Option
	metrics   http.Handler // nil unless they are served
	shutdowns []func(context.Context) error
}

// otlpProtocol returns how a signal is exported, or "" if it is not.
func otlpProtocol(signal string) (string, error) {
	get := func(key string) string {
		return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_"+signal+"_"+key), os.Getenv("OTEL_EXPORTER_OTLP_"+key))
	}
	if get("ENDPOINT") == "" || strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") || os.Getenv("OTEL_"+signal+"_EXPORTER") == "none" {
		return "", nil
	}
	protocol := cmp.Or(get("PROTOCOL"), "http/protobuf")
	if protocol != "http/protobuf" && protocol != "grpc" {
		return "", fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL is %q, not http/protobuf or grpc", protocol)
	}
	return protocol, nil
}

// startTelemetry sets up what the environment asks for. Closing the invocation flushes it.
func (in *invocation) startTelemetry(ctx context.Context, served bool) (*telemetry, error) {
	traces, err := otlpProtocol("TRACES")
	if err != nil {
		return nil, err
	}
	metrics, err := otlpProtocol("METRICS")
	t := &telemetry{linked: in.linked}
	if err != nil || traces == "" && metrics == "" && !served {
		return t, err
	}
	if traces+metrics != "" && in.linked.TraceExporter == nil {
		return nil, errors.New("an OTLP endpoint is set, but this program is built without its exporters; pass withotlp.BackEnd() to its Main, or set OTEL_SDK_DISABLED=true")
	}
	in.closers = append(in.closers, t)
	log := in.maskedLog()
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("telemetry failed", "error", err) }))
	service, err := resource.New(ctx, resource.WithTelemetrySDK(),
		resource.WithAttributes(attribute.String("service.name", in.app.Name), attribute.String("service.version", buildVersion())), resource.WithFromEnv())
	if err != nil {
		otel.Handle(err) // the rest of the resource is still good
	}
	if traces != "" {
		if err := t.startTraces(ctx, traces, service); err != nil {
			return nil, err
		}
	}
	return t, t.startMetrics(ctx, metrics, served, service)
}

func (t *telemetry) startTraces(ctx context.Context, protocol string, service *resource.Resource) error {
	exporter, err := t.linked.TraceExporter(ctx, protocol == "grpc")
	if err != nil {
		return err
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithResource(service), sdktrace.WithBatcher(exporter))
	t.options = append(t.options, subscriber.WithTracerProvider(provider))
	t.shutdowns = append(t.shutdowns, provider.Shutdown)
	return nil
}

func (t *telemetry) startMetrics(ctx context.Context, protocol string, served bool, service *resource.Resource) error {
	opts := []sdkmetric.Option{sdkmetric.WithResource(service)}
	if protocol != "" {
		exporter, err := t.linked.MetricExporter(ctx, protocol == "grpc")
		if err != nil {
			return err
		}
		opts = append(opts, sdkmetric.WithReader(sdkmetric.NewPeriodicReader(exporter)))
	}
	if served {
		reader, handler, err := ops.NewMetrics()
		if err != nil {
			return err
		}
		t.metrics = handler
		opts = append(opts, sdkmetric.WithReader(reader))
	}
	provider := sdkmetric.NewMeterProvider(opts...)
	t.options = append(t.options, subscriber.WithMeterProvider(provider))
	t.shutdowns = append(t.shutdowns, provider.Shutdown)
	return nil
}

// Close flushes. A collector that is down is no failure of the command.
func (t *telemetry) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), 4*time.Second)
	defer cancel()
	var wg sync.WaitGroup
	for _, shutdown := range t.shutdowns {
		wg.Go(func() {
			if err := shutdown(ctx); err != nil {
				otel.Handle(err)
			}
		})
	}
	wg.Wait()
	return nil
}
