package speed

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/internal/testmq"
	"github.com/subscriber/subscriber/rabbitmq"
	"github.com/subscriber/subscriber/simplemq"
)

// A connect makes a new queue.
type connect func(name string) subscriber.Queue

// A backlog is messages for the last of some handlers.
type backlog struct {
	requests, responses subscriber.Queue
	messages, size      int
	handler             subscriber.Handler
	handlers, width     int
}

func (l backlog) fill(b *testing.B, q subscriber.Queue) {
	m := subscriber.Message{Headers: map[string]string{"job": "0"}, Body: bytes.Repeat([]byte("x"), l.size)}
	client := subscriber.NewClient(q, quiet)
	for batch := range slices.Chunk(slices.Repeat([]subscriber.Message{m}, l.messages), max(10_000_000/max(l.size, 10_000), 1)) {
		expect.NoError(b, errors.Join(client.SendAll(b.Context(), batch)...))
	}
}

// drain returns the messages a second, from the start of Run until each is answered and deleted.
func (l backlog) drain(b *testing.B) float64 {
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	var handled atomic.Int64
	counting := func(next subscriber.Handler) subscriber.Handler {
		return subscriber.HandlerFunc(func(ctx context.Context, req *subscriber.Request) (subscriber.Message, error) {
			result, err := next.Handle(ctx, req)
			expect.Equal(b, "error", err, nil)
			if handled.Add(1) == int64(l.messages) {
				stop()
			}
			return result, err
		})
	}
	s := subscriber.New(l.requests, subscriber.WithResponseQueue(l.responses), subscriber.WithMiddleware(counting), quiet)
	opts := []subscriber.HandlerOption{subscriber.MaxConcurrency(l.width)}
	if l.responses != nil {
		opts = append(opts, subscriber.Respond())
	}
	for i := max(l.handlers, 1) - 1; i >= 0; i-- {
		s.Handle(fmt.Sprint(i), subscriber.Match{"job": fmt.Sprint(i)}, l.handler, opts...)
	}
	start := time.Now()
	expect.NoError(b, s.Run(ctx))
	return float64(l.messages) / time.Since(start).Seconds()
}

// BenchmarkFarQueue compares a Go handler, 64 wide, with one receive at a time, at 20 ms a call.
func BenchmarkFarQueue(b *testing.B) {
	mq := &testmq.Service{RTT: 20 * time.Millisecond}
	server := httptest.NewServer(mq)
	defer server.Close()
	connect := func(name string) subscriber.Queue {
		return closing(b, simplemq.New(name, testmq.Key, simplemq.WithURL(server.URL)))
	}

	const calls = 50
	empty, start := connect("empty"), time.Now()
	for range calls {
		_, err := empty.Receive(b.Context(), 1)
		expect.NoError(b, err)
	}
	serial := calls / time.Since(start).Seconds()

	l := backlog{requests: connect("requests"), responses: connect("responses"), messages: 20_000, size: 200, handler: subscriber.HandlerFunc(echo), width: 64}
	l.fill(b, mq.Direct("requests"))
	rate := l.drain(b)
	expect.Equal(b, "requests and responses", []int{mq.Len("requests"), mq.Len("responses")}, []int{0, l.messages})
	report(b, rate, "msg/s")
	report(b, rate/serial, "x-serial")
}

func BenchmarkPersistent(b *testing.B) {
	rate := func(messages int, command *subscriber.Exec) float64 {
		db := embedded(b)
		l := backlog{requests: closing(b, db.Queue("requests")), responses: db.Queue("responses"), messages: messages, size: 200, handler: command, width: 4}
		l.fill(b, l.requests)
		return l.drain(b)
	}
	// The interpreter itself, since a version manager's shim would slow only one side.
	path, err := exec.Command(testenv.Program(b, "python3"), "-c", "import sys; print(sys.executable, end='')").Output()
	expect.NoError(b, err)
	started := rate(300, &subscriber.Exec{Command: []string{string(path), "-c", "import sys; sys.stdout.write(sys.stdin.read().upper())"}})
	kept := rate(20_000, &subscriber.Exec{Command: []string{string(path), "../../examples/persistent/upper.py"}, Persistent: true})
	report(b, kept, "msg/s")
	report(b, kept/started, "x-per-message")
}

func BenchmarkDeepQueue(b *testing.B) {
	rate := func(messages int) float64 {
		l := backlog{requests: closing(b, embedded(b).Queue("requests")), messages: messages, size: 200, handler: subscriber.HandlerFunc(echo), width: 1000}
		l.fill(b, l.requests)
		defer watchMemory(b)()
		return l.drain(b)
	}
	usual, deep := rate(20_000), rate(200_000)
	report(b, deep, "msg/s")
	report(b, 100*deep/usual, "%-of-usual")
}

// BenchmarkMessages answers a backlog on each queue. Stand-ins for a cloud service get a tenth of it.
func BenchmarkMessages(b *testing.B) {
	for _, system := range []struct {
		name  string
		share int
		start func(*testing.B) connect
	}{
		{"sqlite", 1, func(b *testing.B) connect {
			db := embedded(b)
			return func(name string) subscriber.Queue { return db.Queue(name) }
		}},
		{"served", 1, func(b *testing.B) connect {
			server := httptest.NewServer(&simplemq.Server{Store: embedded(b), APIKey: "key"})
			b.Cleanup(server.Close)
			return func(name string) subscriber.Queue { return simplemq.New(name, "key", simplemq.WithURL(server.URL)) }
		}},
		{"rabbitmq", 1, func(b *testing.B) connect {
			url := testenv.RabbitMQ(b).URL
			return func(name string) subscriber.Queue { return rabbitmq.New(url, name) }
		}},
		{"pubsub", 10, emulatedPubSub},
		{"cloudtasks", 10, fakeCloudTasks},
	} {
		b.Run(system.name, func(b *testing.B) {
			open, function := system.start(b), subscriber.HandlerFunc(echo)
			for _, test := range []struct {
				name string
				backlog
			}{
				{"1B", backlog{messages: 10_000, size: 1, handler: function, width: 64}},
				{"190KB", backlog{messages: 500, size: 190_000, handler: function, width: 64}},
				{"500-handlers", backlog{messages: 10_000, size: 1, handler: function, width: 64, handlers: 500}},
				{"serial", backlog{messages: 2000, size: 1, handler: function, width: 1}},
				{"serial-unanswered", backlog{messages: 5000, size: 1, handler: function, width: 1}},
				{"command", backlog{messages: 2000, size: 1, handler: &subscriber.Exec{Command: []string{"cat"}}, width: 64}},
			} {
				b.Run(test.name, func(b *testing.B) {
					test.requests = closing(b, open(rand.Text()))
					if !strings.HasSuffix(test.name, "unanswered") {
						test.responses = closing(b, open("responses-"+rand.Text()))
					}
					test.messages /= system.share
					test.fill(b, test.requests)
					report(b, test.drain(b), "msg/s")
				})
			}
		})
	}
}
