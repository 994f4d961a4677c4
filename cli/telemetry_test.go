//go:build unix

package cli_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	metricspb "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	tracepb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/subscriber/subscriber/cli"
	"github.com/subscriber/subscriber/internal/expect"
)

// A collector keeps what is exported to it, as text.
type collector struct {
	mu   sync.Mutex
	seen strings.Builder
}

func (c *collector) add(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seen.WriteString(text)
}

type traceService struct {
	tracepb.UnimplementedTraceServiceServer
	*collector
}

func (s traceService) Export(_ context.Context, r *tracepb.ExportTraceServiceRequest) (*tracepb.ExportTraceServiceResponse, error) {
	s.add(r.String())
	return &tracepb.ExportTraceServiceResponse{}, nil
}

type metricsService struct {
	metricspb.UnimplementedMetricsServiceServer
	*collector
}

func (s metricsService) Export(_ context.Context, r *metricspb.ExportMetricsServiceRequest) (*metricspb.ExportMetricsServiceResponse, error) {
	s.add(r.String())
	return &metricspb.ExportMetricsServiceResponse{}, nil
}

func (c *collector) start(t *testing.T, protocol string) (url string) {
	if protocol == "grpc" {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		expect.NoError(t, err)
		server := grpc.NewServer()
		tracepb.RegisterTraceServiceServer(server, traceService{collector: c})
		metricspb.RegisterMetricsServiceServer(server, metricsService{collector: c})
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(server.Stop)
		return "http://" + listener.Addr().String()
	}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		export := map[string]interface {
			proto.Message
			String() string
		}{"/v1/traces": new(tracepb.ExportTraceServiceRequest), "/v1/metrics": new(metricspb.ExportMetricsServiceRequest)}[r.URL.Path]
		if body, _ := io.ReadAll(r.Body); proto.Unmarshal(body, export) == nil {
			c.add(export.String())
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestTelemetryIsFlushedAtTheStop(t *testing.T) {
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		t.Run(protocol, func(t *testing.T) {
			dir, c := t.TempDir(), new(collector)
			t.Setenv("STATE_DIRECTORY", dir)
			t.Setenv("SIMPLEMQ_SUBSCRIBER_CONFIG", writeFile(t, filepath.Join(dir, "config.jsonnet"), `{
				request: { type: 'sqlite', queue: 'requests' }, response: { type: 'sqlite', queue: 'responses' },
				handlers: [{ name: 'a', match: { job: 'a' }, command: ['sh', '-c', 'echo $TRACEPARENT; test -z "$(cat)"', 'hunter2-hunter2'], env: { PASSWORD: 'hunter2-hunter2' }, response: true }],
			}`))
			t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", c.start(t, protocol))
			t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
			t.Setenv("OTEL_SERVICE_NAME", "billing")

			var stdout strings.Builder
			send := func(args ...string) int {
				return cli.App{Stdout: &stdout, Stderr: t.Output()}.Run(t.Context(), append(args, "--wait")...)
			}
			stop := background(t, "run")
			expect.Equal(t, "exit codes", []int{send("send", "-H", "job=a"), send("send", "-H", "job=a", "fail"), send("send")}, []int{0, 1, 1})
			stop()

			expect.Contains(t, stdout.String(), "00-")
			seen := strings.ReplaceAll(c.seen.String(), "simplemq_subscriber.", "@")
			expect.Contains(t, seen, "billing", "@handle_message", "@execute", "@publish", "SPAN_KIND_CONSUMER", "SPAN_KIND_PRODUCER", "STATUS_CODE_ERROR",
				`"message_id"`, `"blocking"`, `"command"`, "request.header.job", "response.header.x-status", "messaging.destination.name", "error.type",
				"@messages.received", "@messages.dropped", "@messages.processed", "@messages.errors", "@command.duration")
			expect.Lacks(t, seen, "hunter2")
		})
	}
}

// background runs a command until the test ends or the result is called, and wants it to succeed.
func background(t *testing.T, args ...string) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	code := make(chan int, 1)
	go func() { code <- cli.App{Stdout: t.Output(), Stderr: t.Output()}.Run(ctx, args...) }()
	stop = sync.OnceFunc(func() {
		cancel()
		expect.Equal(t, "exit code", <-code, 0)
	})
	t.Cleanup(stop)
	return stop
}
