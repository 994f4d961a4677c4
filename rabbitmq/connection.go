package rabbitmq

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/subscriber/subscriber"
)

const (
	connectTimeout = 10 * time.Second
	closeTimeout   = 2 * time.Second
)

// A connection lasts from dialling to its first failure. It is dialled in the
// background, so that it still comes about when every caller has a short timeout.
type connection struct {
	life  context.Context // its cause says why the connection ended
	end   context.CancelCauseFunc
	began time.Time
	ready chan struct{} // closed once amqp is set
	amqp  *amqp.Connection
}

func newConnection() *connection {
	c := &connection{began: time.Now(), ready: make(chan struct{})}
	c.life, c.end = context.WithCancelCause(context.Background())
	return c
}

// connect dials, and ends the connection if it cannot.
func (c *connection) connect(q *Queue) bool {
	config, err := q.dialConfig()
	if err != nil {
		c.end(fmt.Errorf("%w: %w", subscriber.ErrRefused, err))
		return false
	}
	config.Dial = func(network, addr string) (net.Conn, error) {
		socket, err := new(net.Dialer).DialContext(c.life, network, addr)
		if err == nil {
			context.AfterFunc(c.life, func() { _ = socket.Close() })
		}
		return socket, err
	}
	overdue := time.AfterFunc(connectTimeout, func() { c.end(fmt.Errorf("connect: no answer in %v", connectTimeout)) })
	defer overdue.Stop()
	c.amqp, err = amqp.DialConfig(q.url, config)
	if err != nil {
		c.end(connectError(err))
		return false
	}
	c.endWith(c.amqp.NotifyClose(make(chan *amqp.Error, 1)))
	close(c.ready)
	return true
}

// endWith ends the connection when the client library reports it closed.
func (c *connection) endWith(closed <-chan *amqp.Error) {
	go func() {
		if err := <-closed; err != nil && err.Code == amqp.CommandInvalid {
			c.end(setupError(err)) // RabbitMQ 3's answer to an unknown type of exchange
		} else if err != nil {
			c.end(fmt.Errorf("connection lost: %w", err))
		}
		c.end(errClosed)
	}()
}

func (c *connection) connected() bool {
	select {
	case <-c.ready:
		return true
	default:
		return false
	}
}

func (c *connection) wait(ctx context.Context) error {
	select {
	case <-c.ready:
	case <-c.life.Done():
	case <-ctx.Done():
		if !c.connected() {
			return fmt.Errorf("connect: %w", ctx.Err())
		}
	}
	return context.Cause(c.life)
}

// close waits briefly for the broker to confirm.
func (c *connection) close() {
	if c.connected() {
		overdue := time.AfterFunc(closeTimeout, func() { c.end(errClosed) })
		defer overdue.Stop()
		_ = c.amqp.Close()
	}
	c.end(errClosed)
}

// code returns the reply code of an error that the broker sent, else 0.
func code(err error) int {
	if e, ok := errors.AsType[*amqp.Error](err); ok && e.Server {
		return e.Code
	}
	return 0
}

// setupError marks the answers to declaring and consuming that a retry will not change.
func setupError(err error) error {
	switch code(err) {
	case amqp.AccessRefused, amqp.ResourceLocked, amqp.PreconditionFailed, amqp.CommandInvalid:
		return fmt.Errorf("%w: %w", subscriber.ErrRefused, err)
	}
	return err
}

func connectError(err error) error {
	// The library takes any hang-up during the login for a refusal. A real one comes with a code.
	if errors.Is(err, amqp.ErrCredentials) || errors.Is(err, amqp.ErrVhost) {
		return errors.New("connect: the broker hung up during the login")
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	if untrusted || errors.Is(err, amqp.ErrSASL) || code(err) == amqp.AccessRefused ||
		code(err) == amqp.NotAllowed && !strings.Contains(err.Error(), "connection limit") ||
		strings.Contains(err.Error(), "remote error: tls:") {
		return fmt.Errorf("%w: %w", subscriber.ErrRefused, err)
	}
	return fmt.Errorf("connect: %w", err)
}
