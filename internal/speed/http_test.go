package speed

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/subscriber/subscriber"
)

// BenchmarkForwarding compares a URL handler with a Go handler that makes the same call to a loopback server.
func BenchmarkForwarding(b *testing.B) {
	const width = 64
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer server.Close()
	rate := func(h subscriber.Handler) float64 {
		l := backlog{requests: closing(b, embedded(b).Queue("requests")), messages: 50_000, size: 200, handler: h, width: width}
		l.fill(b, l.requests)
		return l.drain(b)
	}

	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: width}}
	defer client.CloseIdleConnections()
	byHand := rate(subscriber.HandlerFunc(func(ctx context.Context, req *subscriber.Request) (subscriber.Message, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL, bytes.NewReader(req.Body))
		if err != nil {
			return subscriber.Message{}, err
		}
		response, err := client.Do(request)
		if err != nil {
			return subscriber.Message{}, err
		}
		return subscriber.Message{}, response.Body.Close()
	}))
	forwarded := rate(&subscriber.HTTP{URL: server.URL})
	report(b, forwarded, "msg/s")
	report(b, forwarded/byHand, "x-go-handler")
}
