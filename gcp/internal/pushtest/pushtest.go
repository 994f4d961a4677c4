// Package pushtest has what the tests of the Google Cloud queues share.
package pushtest

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subscriber/subscriber"
)

// Quiet is a logger for tests in which refused pushes are routine.
var Quiet = slog.New(slog.DiscardHandler)

// A Balancer is one loopback URL whose requests go to its workers in turn.
type Balancer struct {
	URL string

	mu      sync.Mutex
	workers []http.Handler
	turn    int
}

// NewBalancer starts a balancer, which stops with the test.
func NewBalancer(tb testing.TB) *Balancer {
	b := &Balancer{}
	server := httptest.NewServer(http.HandlerFunc(b.serve))
	tb.Cleanup(server.Close)
	b.URL = server.URL
	return b
}

// Add adds a worker.
func (b *Balancer) Add(worker http.Handler) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.workers = append(b.workers, worker)
}

func (b *Balancer) serve(w http.ResponseWriter, r *http.Request) {
	worker := http.NotFoundHandler()
	b.mu.Lock()
	if len(b.workers) > 0 {
		worker = b.workers[b.turn%len(b.workers)]
		b.turn++
	}
	b.mu.Unlock()
	worker.ServeHTTP(w, r)
}

// Next waits for one delivery.
func Next(tb testing.TB, q interface {
	Receive(context.Context, int) ([]*subscriber.Delivery, error)
}) *subscriber.Delivery {
	tb.Helper()
	ctx, cancel := context.WithTimeout(tb.Context(), time.Minute)
	defer cancel()
	got, err := q.Receive(ctx, 1)
	if err != nil || len(got) != 1 {
		tb.Fatalf("received %d messages, with error %v", len(got), err)
	}
	return got[0]
}

// Serve makes a request in a synctest bubble, and returns once it is answered or waits.
func Serve(h http.Handler, r *http.Request) (status <-chan int) {
	answer := make(chan int, 1)
	go func() {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, r)
		answer <- w.Code
	}()
	synctest.Wait()
	return answer
}
