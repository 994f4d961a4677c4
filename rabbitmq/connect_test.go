package rabbitmq_test

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/rabbitmq"
)

// everyCall returns the errors of Check, Send and Receive.
func everyCall(tb testing.TB, q *rabbitmq.Queue, timeout time.Duration) []error {
	ctx, cancel := context.WithTimeout(tb.Context(), timeout)
	defer cancel()
	_, err := q.Receive(ctx, 1)
	return []error{err, q.Check(ctx), q.Send(ctx, subscriber.Message{})}
}

func refuses(tb testing.TB, q *rabbitmq.Queue) {
	tb.Helper()
	for _, err := range everyCall(tb, q, time.Minute) {
		expect.Is(tb, err, subscriber.ErrRefused)
		expect.Lacks(tb, fmt.Sprint(err), "hunter")
	}
}

func (b broker) refused() {
	refuses(b, b.open("amq.reserved"))
	refuses(b, open(b, b.URL+"no-such-vhost", "q"))
	refuses(b, open(b, b.URL+"?auth_mechanism=unknown", "q"))
	refuses(b, open(b, strings.Replace(b.URL, ":guest@", ":hunter2@", 1), "q"))
	expect.NoError(b, open(b, b.URL+"?auth_mechanism=amqplain\n", rand.Text()).Check(b.Context()))
}

func (b broker) tls() {
	pem, err := os.ReadFile(b.CAFile)
	expect.NoError(b, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)
	cert, err := tls.LoadX509KeyPair(b.CertFile, b.KeyFile)
	expect.NoError(b, err)
	over := func(config *tls.Config) *rabbitmq.Queue {
		return open(b, b.TLSURL, rand.Text(), rabbitmq.WithTLS(config))
	}

	q := over(&tls.Config{RootCAs: roots, Certificates: []tls.Certificate{cert}})
	expect.NoError(b, b.send(q, nil, "private"))
	expect.Equal(b, "body", string(b.next(q).Body), "private")

	refuses(b, over(&tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{cert}}))
	refuses(b, over(&tls.Config{RootCAs: roots, MaxVersion: tls.VersionTLS12}))
	refuses(b, b.open("q", rabbitmq.WithTLS(&tls.Config{RootCAs: roots})))
}

// listen returns the address of a server on loopback.
func listen(t testing.TB, serve func(net.Conn)) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return l.Addr().String()
}

func TestBadSettingsAreRefused(t *testing.T) {
	host := listen(t, func(net.Conn) { t.Error("connected") })
	for _, url := range []string{
		"", "http://u:hunter@" + host, "amqp://u:hunter%zz@" + host, "amqp://u:hunter/2@" + host, "amqp://u:hunter 2@" + host,
		"amqp://" + host + "/hunter@" + host, "amqp://" + host + "#hunter@" + host,
	} {
		refuses(t, open(t, url, "q"))
	}
	for _, name := range []string{"", strings.Repeat("q", 256)} {
		refuses(t, open(t, "amqp://u:hunter@"+host, name))
	}
}

func TestOutageIsNoRefusal(t *testing.T) {
	// connection.start, which offers PLAIN.
	const greeting = "\x01\x00\x00\x00\x00\x00\x1c\x00\x0a\x00\x0a\x00\x09\x00\x00\x00\x00\x00\x00\x00\x05PLAIN\x00\x00\x00\x05en_US\xce"
	for name, serve := range map[string]func(net.Conn){
		"no answer": func(net.Conn) { <-t.Context().Done() },
		"hung up during the login": func(conn net.Conn) {
			_, _ = conn.Read(make([]byte, 8))
			_, _ = conn.Write([]byte(greeting))
			_, _ = conn.Read(make([]byte, 4096))
		},
	} {
		errs := everyCall(t, open(t, "amqp://"+listen(t, serve), "q"), 2500*time.Millisecond)
		for _, err := range errs {
			if err == nil || errors.Is(err, subscriber.ErrRefused) {
				t.Fatalf("%s: got %v, want an outage", name, err)
			}
		}
		expect.Fails(t, errs[0], name)
	}
}
