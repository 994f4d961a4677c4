package subscriber

// A Message is what queues carry. Its fields are those of mqbridge's message.
type Message struct {
	Headers map[string]string
	Body    []byte
}

// A Matcher selects the messages of a handler.
type Matcher interface {
	Matches(m Message) bool
}

// Match selects the messages that have all of these headers with exactly these
// values. An empty Match selects every message.
type Match map[string]string

// Matches implements [Matcher].
func (m Match) Matches(msg Message) bool { return m.compile()(msg) }

// compile avoids walking a map for every handler and message.
func (m Match) compile() MatchFunc {
	var pairs [][2]string
	for key, value := range m {
		pairs = append(pairs, [2]string{key, value})
	}
	return func(msg Message) bool {
		for i := range pairs {
			if got, ok := msg.Headers[pairs[i][0]]; !ok || got != pairs[i][1] {
				return false
			}
		}
		return true
	}
}

// MatchFunc selects messages with a function, which must be quick and safe for concurrent use.
type MatchFunc func(m Message) bool

// Matches implements [Matcher].
func (f MatchFunc) Matches(m Message) bool { return f(m) }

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
	isResponse := m.Header(headerStatus) != "" || m.Headers[headerResponders] != ""
	return m.Headers[headerReplyTo] != "" || m.Headers[headerCallID] != "" && !isResponse
}
