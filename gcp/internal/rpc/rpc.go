// Package rpc opens Google's gRPC clients on first use and sorts their errors.
package rpc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/googleapis/gax-go/v2"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/subscriber/subscriber"
)

// ErrClosed is returned by calls that come after Close.
var ErrClosed = errors.New("the queue is closed")

// Once turns off a client's own retries for one call.
var Once = gax.WithRetry(nil)

// A Lazy is a client that is made on first use, since making it looks for credentials.
type Lazy[C io.Closer] struct {
	Open    func(context.Context, ...option.ClientOption) (C, error)
	Options []option.ClientOption

	mu           sync.Mutex
	client       C
	open, closed bool
}

// Get returns the client. After a failure, the next call tries again.
func (l *Lazy[C]) Get() (C, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return l.client, ErrClosed
	}
	if l.open {
		return l.client, nil
	}
	// By default gRPC fails calls for up to two minutes after an outage has ended.
	redial := grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: 20 * time.Second}
	redial.Backoff.MaxDelay = 3 * time.Second
	options := append([]option.ClientOption{
		option.WithGRPCDialOption(grpc.WithConnectParams(redial)),
		option.WithGRPCDialOption(grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 5 * time.Minute})),
	}, l.Options...)
	// Credentials keep this context for their refreshes, so it is not a call's.
	client, err := l.Open(context.Background(), options...)
	if err != nil {
		return client, fmt.Errorf("%w: %w", subscriber.ErrRefused, err)
	}
	l.client = client
	l.open = true
	return client, nil
}

// Close closes the client, if it was ever made.
func (l *Lazy[C]) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	wasOpen := l.open
	l.open = false
	l.closed = true
	if !wasOpen {
		return nil
	}
	return l.client.Close()
}

// Error wraps the error of a call on a resource in the one that the core acts
// on. What an invalid argument means depends on the call, and is given as invalid.
func Error(resource string, err, invalid error) error {
	var kind error
	switch status.Code(err) {
	case codes.OK:
		return nil
	case codes.PermissionDenied, codes.Unauthenticated, codes.NotFound, codes.FailedPrecondition:
		kind = subscriber.ErrRefused
	case codes.ResourceExhausted:
		kind = subscriber.ErrThrottled
	case codes.InvalidArgument:
		kind = invalid
	}
	if kind == nil {
		return fmt.Errorf("%s: %w", resource, err)
	}
	return fmt.Errorf("%s: %w: %w", resource, kind, err)
}

// Exists returns the error of reading a resource, unless the read was denied.
// The roles that let an account send do not let it read, so a denial proves nothing.
func Exists(resource string, err error) error {
	if status.Code(err) == codes.PermissionDenied {
		return nil
	}
	return Error(resource, err, subscriber.ErrRefused)
}
