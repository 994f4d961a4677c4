// Package backend is what the command line asks of a back end, so that it need not import one.
package backend

import (
	"context"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/config"
	"github.com/subscriber/subscriber/internal/strict"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
)

// A Set is what one or more back ends offer. What none of them offers is nil.
type Set struct {
	Queues map[string]QueueType
	Stores map[string]func(config.Store) store.Store

	// Unfinished looks into a store's file without changing it.
	Unfinished func(ctx context.Context, path string) (recipes []string, messages bool, err error)
	// Alarm opens a config's scheduler.
	Alarm func(Queue) Alarm
	// Server serves the SimpleMQ API.
	Server func(Server) http.Handler

	TraceExporter  func(ctx context.Context, grpc bool) (sdktrace.SpanExporter, error)
	MetricExporter func(ctx context.Context, grpc bool) (sdkmetric.Exporter, error)
}

// Join returns a Set with all that the parts offer.
func Join(parts []Set) Set {
	all := Set{Queues: map[string]QueueType{}, Stores: map[string]func(config.Store) store.Store{}}
	for _, part := range parts {
		maps.Copy(all.Queues, part.Queues)
		maps.Copy(all.Stores, part.Stores)
		if part.Unfinished != nil {
			all.Unfinished = part.Unfinished
		}
		if part.Alarm != nil {
			all.Alarm = part.Alarm
		}
		if part.Server != nil {
			all.Server = part.Server
		}
		if part.TraceExporter != nil {
			all.TraceExporter = part.TraceExporter
			all.MetricExporter = part.MetricExporter
		}
	}
	return all
}

// A QueueType checks and opens the queues of one type. Neither connects.
type QueueType struct {
	// Check, if not nil, adds the faults that are particular to the type.
	Check func(*strict.Faults, Queue)
	// Place, if not nil, says where the queue's broker is, without credentials.
	// It is part of the default store's name, so it must never change.
	Place func(Queue) string
	Open  func(Queue) (subscriber.Queue, error)
}

// A Role is the key of the config that names a queue.
type Role string

// The roles of a queue.
const (
	Request    Role = "request"
	Response   Role = "response"
	DeadLetter Role = "dead_letter"
	Scheduler  Role = "scheduler"
)

// A Queue is one queue of a config, with what it may need of the rest.
type Queue struct {
	Config config.Queue
	Role   Role
	Token  string      // http.token
	Store  store.Store // set for Open
	Log    *slog.Logger
}

// An Alarm has the daemon called over HTTP when runs are due.
type Alarm interface {
	recipe.Alarm
	io.Closer
	Handler(work func(context.Context) error) http.Handler
}

// Server has the settings of the serve command.
type Server struct {
	Store             store.Store
	APIKey            string
	VisibilityTimeout time.Duration
	Expiry            time.Duration
	Log               *slog.Logger
}

// CheckURL adds a fault unless the value is empty, or a URL with one of the schemes.
func CheckURL(f *strict.Faults, at, value string, schemes ...string) {
	if u, err := url.Parse(value); value != "" && (err != nil || u.Host == "" || !slices.Contains(schemes, u.Scheme)) {
		f.Add(at, "must be a URL that begins with %s://", strings.Join(schemes, ":// or "))
	}
}
