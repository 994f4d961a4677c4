package subscriber

// A Message is what queues carry. Its fields are those of mqbridge's message.
type Message struct {
	Headers map[string]string
	Body    []byte
}

// Match selects the messages that have all of these headers with exactly these
// values. An empty Match selects every message.
type Match map[string]string

func (m Match) matches(headers map[string]string) bool {
	for key, want := range m {
		if got, ok := headers[key]; !ok || got != want {
			return false
		}
	}
	return true
}

// Headers as mqbridge names them. Only those with amqpPrefix cross RabbitMQ as headers.
const (
	amqpPrefix       = "rabbitmq.header."
	headerExchange   = "rabbitmq.exchange"
	headerRoutingKey = "rabbitmq.routing_key"
	headerReplyTo    = "rabbitmq.reply_to"
	headerCorrelate  = "rabbitmq.correlation_id"
	headerCallID     = amqpPrefix + "x-call-id"
	headerResponders = amqpPrefix + "x-responded-by"
	headerStatus     = "x-status"
	headerExitCode   = "x-exit-code"
)

// Header returns a header, whether it was set directly or came through
// RabbitMQ, where its name is "rabbitmq.header." + name.
func (m Message) Header(name string) string {
	if value, ok := m.Headers[name]; ok {
		return value
	}
	return m.Headers[amqpPrefix+name]
}

// awaited reports whether a caller is waiting for a response to the message.
func (m Message) awaited() bool {
	return m.Headers[headerReplyTo] != "" || m.Headers[headerCallID] != "" && m.Header(headerStatus) == ""
}
