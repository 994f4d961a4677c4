package subscriber_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

var quiet = subscriber.WithLogger(slog.New(slog.DiscardHandler))

// call runs a subscriber on queues in memory for as long as it takes to answer one message.
func call(register func(*subscriber.Subscriber), m subscriber.Message, opts ...subscriber.Option) (subscriber.Message, error) {
	requests, responses := subscribertest.NewQueue("requests"), subscribertest.NewQueue("responses")
	defer requests.Close()
	defer responses.Close()
	opts = append(opts, subscriber.WithResponseQueue(responses), quiet)
	s := subscriber.New(requests, opts...)
	register(s)

	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- s.Run(ctx) }()
	response, err := subscriber.NewClient(requests, opts...).Call(ctx, m)
	stop()
	return response, errors.Join(err, <-stopped)
}

func Example() {
	requests, responses := subscribertest.NewQueue("requests"), subscribertest.NewQueue("responses")
	defer requests.Close()
	defer responses.Close()

	s := subscriber.New(requests, subscriber.WithResponseQueue(responses), quiet)
	s.HandleFunc("upper", subscriber.Match{"job": "upper"}, func(_ context.Context, req *subscriber.Request) (subscriber.Message, error) {
		return subscriber.Message{Body: bytes.ToUpper(req.Body)}, nil
	}, subscriber.Respond(), subscriber.MaxConcurrency(8))

	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		client := subscriber.NewClient(requests, subscriber.WithResponseQueue(responses))
		response, err := client.Call(ctx, subscriber.Message{Headers: map[string]string{"job": "upper"}, Body: []byte("hello")})
		fmt.Println(string(response.Body), err)
	}()
	if err := s.Run(ctx); err != nil {
		log.Print(err)
	}
	// Output: HELLO <nil>
}

func ExampleExec() {
	response, err := call(func(s *subscriber.Subscriber) {
		s.Handle("platform", nil, &subscriber.Exec{Command: []string{"go", "env", "GOOS"}, Env: map[string]string{"GOOS": "plan9"}}, subscriber.Respond())
	}, subscriber.Message{})
	fmt.Printf("%q %v\n", response.Body, err)
	// Output: "plan9\n" <nil>
}

func ExampleJSON() {
	type order struct{ Price, Quantity int }
	total := subscriber.JSON(func(_ context.Context, _ *subscriber.Request, o order) (int, error) {
		return o.Price * o.Quantity, nil
	})
	response, err := call(func(s *subscriber.Subscriber) {
		s.Handle("total", nil, total, subscriber.Respond())
	}, subscriber.Message{Body: []byte(`{"price": 250, "quantity": 4}`)})
	fmt.Println(string(response.Body), err)
	// Output: 1000 <nil>
}

func ExampleRetries() {
	letters := new(store.Memory)
	_, err := call(func(s *subscriber.Subscriber) {
		s.HandleFunc("charge", nil, func(_ context.Context, req *subscriber.Request) (subscriber.Message, error) {
			return subscriber.Message{}, fmt.Errorf("the bank is closed (attempt %d)", req.Attempt)
		}, subscriber.Respond(), subscriber.Retries(subscriber.Retry{MaxAttempts: 3, Backoff: time.Millisecond}))
	}, subscriber.Message{Body: []byte("order 17")}, subscriber.WithStore(letters))
	fmt.Println(err)

	for letter, err := range (subscriber.DeadLetters{Store: letters}).All(context.Background(), "", nil) {
		fmt.Println(letter.Reason, string(letter.Body), err)
	}
	// Output:
	// exit status 1: the bank is closed (attempt 3)
	// exhausted order 17 <nil>
}

func ExampleWithMiddleware() {
	stamp := func(next subscriber.Handler) subscriber.Handler {
		return subscriber.HandlerFunc(func(ctx context.Context, req *subscriber.Request) (subscriber.Message, error) {
			result, err := next.Handle(ctx, req)
			result.Headers = map[string]string{"x-region": "tk1b"}
			return result, err
		})
	}
	short := subscriber.MatchFunc(func(m subscriber.Message) bool { return len(m.Body) < 10 })
	response, err := call(func(s *subscriber.Subscriber) {
		s.HandleFunc("short", short, func(_ context.Context, req *subscriber.Request) (subscriber.Message, error) {
			return subscriber.Message{Body: req.Body}, nil
		}, subscriber.Respond())
	}, subscriber.Message{Body: []byte("hi")}, subscriber.WithMiddleware(stamp))
	fmt.Println(string(response.Body), response.Headers["x-region"], err)
	// Output: hi tk1b <nil>
}
