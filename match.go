package subscriber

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
