package rabbitmq

import (
	"crypto/rand"
	"fmt"
	"hash/crc32"
	"strings"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/subscriber/subscriber"
)

const (
	headerPrefix      = "rabbitmq.header."
	headerExchange    = "rabbitmq.exchange"
	headerRoutingKey  = "rabbitmq.routing_key"
	headerMessageID   = "rabbitmq.message_id"
	headerReplyTo     = "rabbitmq.reply_to"
	headerCorrelation = "rabbitmq.correlation_id"
	headerContentType = "rabbitmq.content_type"

	carrierName   = "x-subscriber"
	directReplyTo = "amq.rabbitmq.reply-to"

	// maxName bounds AMQP's short strings: names, routing keys and properties.
	maxName = 255
)

// A carrier is the one extra AMQP header, for what AMQP has no place for.
type carrier struct {
	id       string
	due      time.Time // the end of its wait in a wait queue, or zero
	direct   bool      // sent straight to the queue, by a route that is not the message's own
	releases int64     // times that the message was put in a wait queue
	headers  []any     // names and values by turns, since a table's names are short
}

// bodySum ties a carrier to its body, since clients copy headers on to new messages.
func bodySum(body []byte) int64 { return int64(crc32.ChecksumIEEE(body)) }

func (c carrier) table(body []byte) amqp.Table {
	t := amqp.Table{"id": c.id, "sum": bodySum(body), "direct": c.direct, "releases": c.releases, "headers": c.headers}
	if !c.due.IsZero() {
		t["due"] = c.due.UnixMilli()
	}
	return t
}

func carrierOf(d *amqp.Delivery) (c carrier) {
	if t, ok := d.Headers[carrierName].(amqp.Table); ok && t["sum"] == bodySum(d.Body) {
		c.id, _ = t["id"].(string)
		c.direct, _ = t["direct"].(bool)
		c.releases, _ = t["releases"].(int64)
		c.headers, _ = t["headers"].([]any)
		if due, ok := t["due"].(int64); ok {
			c.due = time.UnixMilli(due)
		}
	}
	return c
}

// byBroker reports whether the broker writes an AMQP header as it moves a message.
func byBroker(name string) bool {
	return name == "x-death" || name == "x-delivery-count" || name == "x-acquired-count" ||
		strings.HasPrefix(name, "x-first-death-") || strings.HasPrefix(name, "x-last-death-")
}

// encode maps a message to AMQP. It adds the carrier only to a direct message,
// or to one that has headers left over.
func encode(m subscriber.Message, c carrier) amqp.Publishing {
	p := amqp.Publishing{Headers: amqp.Table{}, Body: m.Body, DeliveryMode: amqp.Persistent, Timestamp: time.Now()}
	for key, value := range m.Headers {
		name, prefixed := strings.CutPrefix(key, headerPrefix)
		short := len(value) <= maxName
		switch {
		case (key == headerExchange || key == headerRoutingKey) && !c.direct:
		case key == headerMessageID && short:
			p.MessageId = value
		case key == headerCorrelation && short:
			p.CorrelationId = value
		case key == headerContentType && short:
			p.ContentType = value
		case key == headerReplyTo && short && value != directReplyTo: // only its consumer may name that
			p.ReplyTo = value
		case key == "traceparent" || key == "tracestate":
			p.Headers[key] = value
		case !prefixed || len(name) > maxName || name == carrierName,
			name == "CC" || name == "BCC", // the broker routes by these
			c.releases > 0 && byBroker(name):
			c.headers = append(c.headers, key, value)
		default:
			if _, traced := p.Headers[name]; !traced {
				p.Headers[name] = wireValue(value)
			}
		}
	}
	if c.direct || len(c.headers) > 0 {
		if c.id == "" {
			c.id = rand.Text()
		}
		p.Headers[carrierName] = c.table(m.Body)
	}
	return p
}

func decode(d *amqp.Delivery, c carrier) subscriber.Message {
	headers := map[string]string{headerMessageID: d.MessageId}
	if !c.direct {
		headers[headerExchange] = d.Exchange
		headers[headerRoutingKey] = d.RoutingKey
	}
	for key, value := range map[string]string{headerReplyTo: d.ReplyTo, headerCorrelation: d.CorrelationId, headerContentType: d.ContentType} {
		if value != "" {
			headers[key] = value
		}
	}
	for name, value := range d.Headers {
		if name == carrierName && c.id != "" || c.releases > 0 && byBroker(name) {
			continue
		}
		headers[headerPrefix+name] = fmt.Sprint(bytesAsText(value))
	}
	for i := 1; i < len(c.headers); i += 2 {
		headers[fmt.Sprint(c.headers[i-1])] = fmt.Sprint(c.headers[i])
	}
	return subscriber.Message{Headers: headers, Body: d.Body}
}

// wireValue sends what is not text as a byte array, since clients decode AMQP strings as UTF-8.
func wireValue(value string) any {
	if utf8.ValidString(value) {
		return value
	}
	return []byte(value)
}

// bytesAsText makes strings of the byte arrays in a header's value, which fmt would print as lists of numbers.
func bytesAsText(value any) any {
	switch v := value.(type) {
	case []byte:
		return string(v)
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = bytesAsText(item)
		}
		return items
	case amqp.Table:
		fields := make(amqp.Table, len(v))
		for name, item := range v {
			fields[name] = bytesAsText(item)
		}
		return fields
	}
	return value
}

// wireSize is at least the size of a header's value in a frame.
func wireSize(value any) int {
	size := 5
	switch v := value.(type) {
	case string:
		size += len(v)
	case []byte:
		size += len(v)
	case []any:
		for _, item := range v {
			size += wireSize(item)
		}
	case amqp.Table:
		for name, item := range v {
			size += 1 + len(name) + wireSize(item)
		}
	default:
		size = 9
	}
	return size
}
