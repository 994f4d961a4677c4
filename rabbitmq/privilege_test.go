package rabbitmq_test

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/url"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/rabbitmq"
)

// leastPrivilege runs as a user who may configure nothing, and may not read wait queues.
func (b broker) leastPrivilege() {
	name := b.declare("classic")
	b.Ctl(b, "add_user", "limited", "limited")
	b.Ctl(b, "set_permissions", "limited", "^$", "^(amq.default|"+name+")$", "^(amq.topic|"+name+")$")
	address, err := url.Parse(b.URL)
	expect.NoError(b, err)
	address.User = url.UserPassword("limited", "limited")
	address.Host = b.strictProxy(address.Host)

	q := open(b, address.String(), name, rabbitmq.WithBinding(rabbitmq.Binding{Exchange: "amq.topic", Type: "topic", RoutingKeys: []string{name}}))
	expect.NoError(b, q.Check(b.Context()))
	_, err = q.Depth(b.Context())
	expect.Is(b, err, errors.ErrUnsupported)
	expect.NoError(b, b.send(q, nil, "retried"))
	q.Prefetch(1, time.Hour)
	first, start := b.next(q), time.Now()
	expect.Is(b, first.Release(b.Context(), 300*time.Millisecond), subscriber.ErrRefused)
	second := b.next(q)
	expect.Equal(b, "ID", second.ID, first.ID)
	expect.Equal(b, "redelivered before the delay", time.Since(start) < 300*time.Millisecond, false)

	expect.Is(b, second.Release(b.Context(), time.Hour), subscriber.ErrRefused)
	expect.NoError(b, b.send(q, nil, "behind"))
	expect.Equal(b, "a message behind a retry that fills the prefetch", string(b.next(q).Body), "behind")

	for _, other := range []string{b.declare("classic"), rand.Text()} {
		_, err = open(b, address.String(), other).Receive(b.within(time.Minute), 1)
		expect.Is(b, err, subscriber.ErrRefused)
	}
}

// strictProxy makes the node want the configure permission for a passive
// declaration, as RabbitMQ 4.2.6 does, by clearing the frame's passive bit.
func (b broker) strictProxy(node string) string {
	const protocolHeader, frameHeader = 8, 7
	queueDeclare := []byte{0, 50, 0, 10}
	return listen(b, func(client net.Conn) {
		server, err := net.Dial("tcp", node)
		if err != nil {
			return
		}
		defer server.Close()
		go func() {
			_, _ = io.Copy(client, server)
			_ = client.Close()
		}()
		_, err = io.CopyN(server, client, protocolHeader)
		for header := make([]byte, frameHeader); err == nil; {
			if _, err := io.ReadFull(client, header); err != nil {
				return
			}
			payload := make([]byte, binary.BigEndian.Uint32(header[3:])+1)
			if _, err := io.ReadFull(client, payload); err != nil {
				return
			}
			if header[0] == 1 && bytes.HasPrefix(payload, queueDeclare) {
				nameLength := int(payload[6])
				payload[7+nameLength] &^= 1
			}
			_, err = (&net.Buffers{header, payload}).WriteTo(server)
		}
	})
}
