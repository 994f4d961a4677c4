// Package header names the headers that route and describe a response, as mqbridge does.
package header

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/subscriber/subscriber/queue"
)

// AMQPPrefix marks the headers that cross RabbitMQ as headers.
const AMQPPrefix = "rabbitmq.header."

// The headers.
const (
	Exchange      = "rabbitmq.exchange"
	RoutingKey    = "rabbitmq.routing_key"
	ReplyTo       = "rabbitmq.reply_to"
	CorrelationID = "rabbitmq.correlation_id"
	CallID        = AMQPPrefix + "x-call-id"
	Responders    = AMQPPrefix + "x-responded-by"
	Status        = "x-status"
	ExitCode      = "x-exit-code"
)

// Clone returns a copy that is never nil, with room for a few more.
func Clone(headers map[string]string) map[string]string {
	clone := make(map[string]string, len(headers)+3)
	maps.Copy(clone, headers)
	return clone
}

// Size returns the bytes of all names and values.
func Size(headers map[string]string) int {
	size := 0
	for name, value := range headers {
		size += len(name) + len(value)
	}
	return size
}

// Awaited reports whether a caller is waiting for a response to the message.
func Awaited(m queue.Message) bool {
	isResponse := m.Header(Status) != "" || m.Headers[Responders] != ""
	return m.Headers[ReplyTo] != "" || m.Headers[CallID] != "" && !isResponse
}

// WithResponder returns the value of [Responders] for a handler's response to a request.
func WithResponder(request map[string]string, handler string) string {
	return strings.TrimPrefix(request[Responders]+","+url.QueryEscape(cmp.Or(handler, "-")), ",")
}

// RespondedBy reports whether a message is, or comes from, a response of this handler.
func RespondedBy(headers map[string]string, handler string) bool {
	responders := headers[Responders]
	return responders != "" && slices.Contains(strings.Split(responders, ","), url.QueryEscape(handler))
}

// Routing returns only the headers that a response needs to find its caller.
func Routing(request map[string]string) map[string]string {
	routing := map[string]string{}
	for _, key := range [...]string{Exchange, RoutingKey, ReplyTo, CorrelationID, CallID, Responders} {
		if value, ok := request[key]; ok {
			routing[key] = value
		}
	}
	return routing
}
