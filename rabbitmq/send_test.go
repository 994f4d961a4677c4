package rabbitmq_test

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/rabbitmq"
	"github.com/subscriber/subscriber/subscribertest"
)

func route(exchange, key string) headers {
	return headers{"rabbitmq.exchange": exchange, "rabbitmq.routing_key": key}
}

func (b broker) headersFromClient() {
	name, copies := b.declare("classic"), b.declare("classic")
	expect.NoError(b, b.client().QueueBind(name, name+".*", "amq.topic", false, nil))
	expect.NoError(b, b.client().QueueBind(copies, copies, "amq.topic", false, nil))
	sent := time.Unix(1_700_000_000, 0)
	b.publish("amq.topic", name+".upper", amqp.Publishing{
		MessageId: "m", ReplyTo: "replies", CorrelationId: "c", ContentType: "text/plain", Timestamp: sent, UserId: "guest",
		Headers: amqp.Table{"n": int32(7), "yes": true, "traceparent": "t", "CC": []any{copies}, "x-death": []any{amqp.Table{"queue": name}}},
	})
	q := b.open(name)
	for range 2 { // a wait changes nothing
		d := b.next(q)
		expect.Equal(b, "headers", d.Headers, headers{
			"rabbitmq.exchange": "amq.topic", "rabbitmq.routing_key": name + ".upper", "rabbitmq.message_id": "m",
			"rabbitmq.reply_to": "replies", "rabbitmq.correlation_id": "c", "rabbitmq.content_type": "text/plain",
			"rabbitmq.header.n": "7", "rabbitmq.header.yes": "true", "rabbitmq.header.traceparent": "t",
			"rabbitmq.header.CC": "[" + copies + "]", "rabbitmq.header.x-death": "[map[queue:" + name + "]]",
		})
		expect.Equal(b, "created", d.Created, sent)
		expect.NoError(b, d.Release(b.Context(), time.Millisecond))
	}
	expect.NoError(b, q.Close())
	expect.Equal[any](b, "a typed header after a wait", b.get(name).Headers["n"], int32(7))
	b.awaitReady(copies, 1)

	b.publish("", name, amqp.Publishing{MessageId: "m"})
	expect.Equal(b, "headers of a bare message", b.next(b.open(name)).Headers,
		headers{"rabbitmq.exchange": "", "rabbitmq.routing_key": name, "rabbitmq.message_id": "m"})
}

func (b broker) binaryHeaders() {
	const binary = "\x00\xff\xfe"
	name, replies := b.declare("quorum"), b.declare("classic")
	b.publish("", name, amqp.Publishing{ReplyTo: replies, CorrelationId: binary, Headers: amqp.Table{
		"job": []byte("upper"), "raw": []byte(binary), "nested": []any{[]byte("a"), amqp.Table{"b": []byte("c")}},
	}})
	serve(b, b.URL, name, func(_ context.Context, req *subscriber.Request) (subscriber.Message, error) {
		if req.Attempt == 1 {
			clear(req.Headers) // which must not reach the retry
			return subscriber.Message{}, subscriber.RetryAfter(time.Millisecond, errors.New("once more"))
		}
		return subscriber.Message{Body: []byte(req.Header("job") + req.Header("raw") + req.Header("nested"))}, nil
	}, subscriber.Respond())
	reply := b.get(replies)
	expect.Equal(b, "what the handler saw", string(reply.Body), "upper"+binary+"[a map[b:c]]")
	expect.Equal(b, "correlation_id", reply.CorrelationId, binary)
	expect.Equal[any](b, "a binary header", reply.Headers["raw"], []byte(binary))
}

func (b broker) sendAll() {
	q := b.open(rand.Text())
	messages := make([]subscriber.Message, 200)
	for i := range messages {
		messages[i].Body = []byte(strconv.Itoa(i))
	}
	const tooLarge = 199
	messages[tooLarge].Body = make([]byte, q.Info().MaxSize+1)
	errs := q.SendAll(b.Context(), messages)
	expect.NoError(b, errors.Join(errs[:tooLarge]...))
	expect.Is(b, errs[tooLarge], subscriber.ErrTooLarge)

	depth, err := q.Depth(b.Context())
	expect.NoError(b, err)
	expect.Equal(b, "depth", depth.Messages, tooLarge)
	for i, d := range b.receive(q, tooLarge) {
		expect.Equal(b, "body", string(d.Body), strconv.Itoa(i))
	}
}

func (b broker) headersToClient() {
	replies, named := b.declare("classic"), rand.Text()
	q := b.open(named, rabbitmq.Responses())
	expect.NoError(b, b.send(q, headers{
		"rabbitmq.exchange": "", "rabbitmq.routing_key": replies, "rabbitmq.message_id": "m", "rabbitmq.correlation_id": "c",
		"rabbitmq.content_type": "text/plain", "rabbitmq.reply_to": "r", "rabbitmq.header.x-status": "success",
		"rabbitmq.header.traceparent": "the request's", "traceparent": "ours", "tracestate": "s",
	}, "reply"))
	d := b.get(replies)
	expect.Equal(b, "headers", d.Headers, amqp.Table{"x-status": "success", "traceparent": "ours", "tracestate": "s"})
	expect.Equal(b, "properties", []string{d.MessageId, d.CorrelationId, d.ContentType, d.ReplyTo, string(d.Body)}, []string{"m", "c", "text/plain", "r", "reply"})
	expect.Equal(b, "delivery mode", d.DeliveryMode, amqp.Persistent)

	plain := route("", replies)
	plain["x-status"] = "error"
	expect.NoError(b, b.send(q, plain, ""))
	expect.Equal(b, "a plain header", b.next(b.open(replies)).Headers["x-status"], "error")

	expect.NoError(b, b.send(q, headers{"rabbitmq.routing_key": replies}, "no exchange"))
	expect.Equal(b, "body on the named queue", string(b.get(named).Body), "no exchange")
}

func (b broker) headersCarried() {
	q, long := b.open(rand.Text()), strings.Repeat("x", 300)
	for _, h := range []headers{
		{"job": "x", "": "", "binary\xff": "\x00\xfe", "rabbitmq.header.": "unnamed"},
		{"rabbitmq.routing_key": "upper"},
		route("elsewhere", long),
		{"rabbitmq.header." + long: "v", long: "v", "rabbitmq.correlation_id": long, "rabbitmq.reply_to": long, "rabbitmq.content_type": long},
		{"rabbitmq.header.CC": "a", "rabbitmq.header.BCC": "b", "rabbitmq.header.x-subscriber": "c", "rabbitmq.reply_to": "amq.rabbitmq.reply-to"},
		{"rabbitmq.header.x-death": "text", "rabbitmq.header.large": strings.Repeat("x", 127_000)},
	} {
		h["rabbitmq.message_id"] = "m"
		expect.NoError(b, b.send(q, h, ""))
		d := b.next(q)
		expect.Equal(b, "headers", d.Headers, h)
		expect.NoError(b, d.Release(b.Context(), time.Millisecond))
		d = b.next(q)
		expect.Equal(b, "headers after a wait", d.Headers, h)
		expect.NoError(b, d.Ack(b.Context()))
	}
	expect.Is(b, b.send(q, headers{"large": strings.Repeat("x", 128<<10)}, ""), subscriber.ErrTooLarge)
	expect.NoError(b, b.send(q, nil, ""))
}

func (b broker) directReplyTo() {
	name, ch := b.declare("classic"), b.client()
	replies, err := ch.Consume("amq.rabbitmq.reply-to", "", true, false, false, false, nil)
	expect.NoError(b, err)
	expect.NoError(b, ch.Publish("", name, false, false, amqp.Publishing{ReplyTo: "amq.rabbitmq.reply-to"}))
	q := b.open(name, rabbitmq.Responses())
	expect.NoError(b, b.next(q).Release(b.Context(), time.Millisecond))
	expect.NoError(b, b.send(q, route("", b.next(q).Headers["rabbitmq.reply_to"]), "reply"))
	select {
	case d := <-replies:
		expect.Equal(b, "reply", string(d.Body), "reply")
	case <-b.within(time.Minute).Done():
		b.Error("no reply")
	}
	// A retry could never help, so the answer must be final.
	for _, mangled := range []string{"amq.rabbitmq.reply-to.a", "amq.rabbitmq.reply-to.a.b"} {
		if err := b.send(q, route("", mangled), ""); err != nil {
			expect.Is(b, err, subscriber.ErrUndeliverable)
		}
	}
}

func (b broker) undeliverable() {
	name, ch := b.declare("classic"), b.client()
	expect.NoError(b, ch.ExchangeDeclare(name, "direct", false, false, true, false, nil))
	expect.NoError(b, ch.QueueBind(name, "", "amq.match", false, amqp.Table{"to": name}))
	byHeader := route("amq.match", "")
	byHeader["rabbitmq.header.to"] = name
	good := []headers{route("", name), byHeader}
	bad := []headers{
		route("", "no such queue"), route("amq.match", ""), route("no such exchange", name), route("\xff", "\xff"),
		route(name, "an internal exchange"), route("", strings.Repeat("x", 256)),
	}
	const each = 40
	q := b.open(rand.Text(), rabbitmq.Responses())
	var wg sync.WaitGroup
	for range each {
		for _, h := range good {
			wg.Go(func() { expect.Is(b, b.send(q, h, "same"), nil) })
		}
		for _, h := range bad {
			wg.Go(func() { expect.Is(b, b.send(q, h, "same"), subscriber.ErrUndeliverable) })
		}
	}
	wg.Wait()
	b.awaitReady(name, each*len(good))

	gone := rand.Text()
	expect.NoError(b, ch.ExchangeDeclare(gone, "fanout", false, false, false, false, nil))
	expect.NoError(b, ch.QueueBind(name, "", gone, false, nil))
	expect.NoError(b, b.send(q, route(gone, ""), ""))
	expect.NoError(b, ch.ExchangeDelete(gone, false, false))
	expect.Is(b, b.send(q, route(gone, ""), ""), subscriber.ErrUndeliverable)
}

func (b broker) deletedQueue() {
	name := rand.Text()
	q := b.open(name)
	expect.NoError(b, b.send(q, nil, "first"))
	expect.NoError(b, b.next(q).Ack(b.Context()))
	_, err := b.client().QueueDelete(name, false, false, false)
	expect.NoError(b, err)
	expect.NoError(b, b.send(q, nil, "second"))
	subscribertest.Eventually(b, "the new queue is consumed", func() bool {
		got, _ := q.Receive(b.within(time.Second), 1)
		return len(got) == 1 && string(got[0].Body) == "second"
	})
}

func (b broker) fullQueue() {
	q := b.open(b.declareWith(amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"}))
	expect.NoError(b, b.send(q, nil, ""))
	if err := b.send(q, nil, ""); err == nil || errors.Is(err, subscriber.ErrUndeliverable) {
		b.Errorf("got %v, want an error that is worth a retry", err)
	}
}

func (b broker) blocked() {
	name := rand.Text()
	q := b.open(name)
	expect.NoError(b, b.send(q, nil, "before"))
	b.Ctl(b, "set_vm_memory_high_watermark", "0")
	unblock := sync.OnceFunc(func() { b.Ctl(b, "set_vm_memory_high_watermark", "0.4") })
	defer unblock()
	large := subscriber.Message{Body: make([]byte, q.Info().MaxSize)}
	subscribertest.Eventually(b, "the block is reported", func() bool {
		err := q.Send(b.within(200*time.Millisecond), large)
		expect.Is(b, err, context.DeadlineExceeded)
		return err == nil || strings.Contains(err.Error(), "low on memory")
	})
	for i := range 5 {
		expect.Is(b, q.Send(b.within(10*time.Millisecond), subscriber.Message{Body: []byte(strconv.Itoa(i))}), context.DeadlineExceeded)
	}
	expect.NoError(b, b.next(q).Ack(b.within(time.Minute)))
	unblock()
	expect.NoError(b, b.send(q, nil, "after"))
	for d := b.next(q); string(d.Body) != "after"; d = b.next(q) {
		expect.Equal(b, "size of a message written before the block was known", len(d.Body), len(large.Body))
	}
}
