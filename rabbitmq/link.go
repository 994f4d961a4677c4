package rabbitmq

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/subscriber/subscriber"
)

const (
	connectTimeout = 10 * time.Second
	closeTimeout   = 2 * time.Second
)

// A link is one connection, from dialling to its end. It is made in the
// background, so that callers with little time still get somewhere.
type link struct {
	life  context.Context // its cause says why the link ended
	end   context.CancelCauseFunc
	began time.Time
	ready chan struct{} // closed once conn is set
	conn  *amqp.Connection
}

func newLink() *link {
	l := &link{began: time.Now(), ready: make(chan struct{})}
	l.life, l.end = context.WithCancelCause(context.Background())
	return l
}

// connect dials, and ends the link if it cannot.
func (l *link) connect(q *Queue) bool {
	address := strings.TrimSpace(q.url)
	config, err := q.config(address)
	if err != nil {
		l.end(fmt.Errorf("%w: %w", subscriber.ErrRefused, err))
		return false
	}
	config.Dial = func(network, addr string) (net.Conn, error) {
		socket, err := new(net.Dialer).DialContext(l.life, network, addr)
		if err == nil {
			context.AfterFunc(l.life, func() { _ = socket.Close() })
		}
		return socket, err
	}
	overdue := time.AfterFunc(connectTimeout, func() { l.end(fmt.Errorf("connect: no answer in %v", connectTimeout)) })
	defer overdue.Stop()
	if l.conn, err = amqp.DialConfig(address, config); err != nil {
		l.end(connectError(err))
		return false
	}
	l.endWith(l.conn.NotifyClose(make(chan *amqp.Error, 1)))
	close(l.ready)
	return true
}

// endWith ends the link when a connection or a channel closes.
func (l *link) endWith(closed <-chan *amqp.Error) {
	go func() {
		if err := <-closed; err != nil {
			l.end(fmt.Errorf("connection lost: %w", err))
		}
		l.end(errClosed)
	}()
}

func (l *link) connected() bool {
	select {
	case <-l.ready:
		return true
	default:
		return false
	}
}

func (l *link) wait(ctx context.Context) error {
	select {
	case <-l.ready:
	case <-l.life.Done():
	case <-ctx.Done():
		if !l.connected() {
			return fmt.Errorf("connect: %w", ctx.Err())
		}
	}
	return context.Cause(l.life)
}

// close says goodbye, so that the broker has read every ack, but not for long.
func (l *link) close() {
	if l.connected() {
		overdue := time.AfterFunc(closeTimeout, func() { l.end(errClosed) })
		defer overdue.Stop()
		_ = l.conn.Close()
	}
	l.end(errClosed)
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
	case amqp.AccessRefused, amqp.ResourceLocked, amqp.PreconditionFailed:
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

// config checks the settings. Its errors quote no part of the URL, since the
// password may be anywhere in a malformed one.
func (q *Queue) config(address string) (amqp.Config, error) {
	config := amqp.Config{FrameSize: amqp.FrameSizeUnlimited, Properties: amqp.NewConnectionProperties()}
	config.Properties.SetClientConnectionName("subscriber " + q.name)
	uri, err := amqp.ParseURI(address)
	parts, _ := url.Parse(address)
	switch {
	case err != nil || strings.Contains(parts.Opaque+parts.EscapedPath()+parts.RawQuery+parts.Fragment, "@"):
		return config, errors.New("the URL is not amqp[s]://USER:PASSWORD@HOST:PORT/VHOST, with special characters percent-encoded")
	case q.tls != nil && uri.Scheme != "amqps":
		return config, errors.New("TLS settings need an amqps:// URL")
	case q.name == "" || len(q.name) > maxName:
		return config, fmt.Errorf("a queue's name has 1 to %d bytes", maxName)
	}
	config.TLSClientConfig = q.tls.Clone() // the library writes to it
	if uri.AuthMechanism == nil {
		uri.AuthMechanism = []string{"PLAIN"}
	}
	for _, name := range uri.AuthMechanism {
		for _, auth := range []amqp.Authentication{uri.PlainAuth(), uri.AMQPlainAuth(), &amqp.ExternalAuth{}} {
			if strings.EqualFold(name, auth.Mechanism()) {
				config.SASL = append(config.SASL, login{auth, config.Properties})
			}
		}
	}
	if config.SASL == nil {
		return config, errors.New("the URL's auth_mechanism is not plain, amqplain or external")
	}
	return config, nil
}

// A login asks the broker to say so when it refuses the credentials. Otherwise
// it only hangs up, as it does when it restarts. The library overwrites the
// client's capabilities just before it calls Response, so they are added there.
type login struct {
	amqp.Authentication
	properties amqp.Table
}

func (l login) Response() string {
	if capabilities, ok := l.properties["capabilities"].(amqp.Table); ok {
		capabilities["authentication_failure_close"] = true
	}
	return l.Authentication.Response()
}
