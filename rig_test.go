package subscriber_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testmq"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	message = subscriber.Message
	request = subscriber.Request
	headers = map[string]string
)

// disk is a store that passes for a durable one, and can fail.
type disk struct {
	store.Memory
	mu   sync.Mutex
	down error

	locked atomic.Bool // the writes and claims of a process then wait
}

func (d *disk) fail(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.down = err
}

func (d *disk) Write(ctx context.Context, writes ...store.Write) []error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.down != nil {
		return slices.Repeat([]error{d.down}, len(writes))
	}
	return d.Memory.Write(ctx, writes...)
}

// A rig is a SimpleMQ service 20 ms away, and a store, on a fake clock.
type rig struct {
	*testing.T
	mq    *testmq.Service
	store *disk

	mu   sync.Mutex
	runs []string // the bodies that handlers began
}

func bubble(t *testing.T, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		test(&rig{T: t, mq: &testmq.Service{RTT: 20 * time.Millisecond}, store: new(disk)})
	})
}

func (r *rig) subscriber(opts ...subscriber.Option) *subscriber.Subscriber {
	return subscriber.New(r.mq.Queue("requests"), append([]subscriber.Option{
		subscriber.WithResponseQueue(r.mq.Queue("responses")), subscriber.WithStore(r.store), subscriber.WithLogger(subscribertest.Logger(r)),
	}, opts...)...)
}

// start runs s until the test ends or the result is called, which waits for the drain.
func start(tb testing.TB, s *subscriber.Subscriber) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- s.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		expect.NoError(tb, <-done)
	})
	tb.Cleanup(stop)
	return stop
}

func (r *rig) send(h headers, body string) {
	r.Helper()
	expect.NoError(r, r.mq.Direct("requests").Send(r.Context(), message{Headers: h, Body: []byte(body)}))
}

// put sends n numbered messages for a job, and returns their bodies.
func (r *rig) put(job string, n int) (bodies []string) {
	for i := range n {
		bodies = append(bodies, fmt.Sprint(job, i))
		r.send(headers{"job": job}, bodies[i])
	}
	return bodies
}

func job(name string) subscriber.Match { return subscriber.Match{"job": name} }

// echo returns a handler that takes some time, notes the body and returns it, or fails with err.
func (r *rig) echo(takes time.Duration, err error) subscriber.HandlerFunc {
	return func(ctx context.Context, req *request) (message, error) {
		r.mu.Lock()
		r.runs = append(r.runs, string(req.Body))
		r.mu.Unlock()
		if !wake.Sleep(ctx, takes) {
			return message{}, ctx.Err()
		}
		return message{Body: req.Body}, err
	}
}

func (r *rig) ran() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return append([]string(nil), r.runs...)
}

// drain waits until the request queue is empty, and returns how long that took.
func (r *rig) drain() time.Duration {
	r.Helper()
	begin := time.Now()
	for r.mq.Len("requests") > 0 {
		time.Sleep(5 * time.Millisecond)
		if time.Since(begin) > time.Hour {
			r.Fatalf("%d requests are left", r.mq.Len("requests"))
		}
	}
	return time.Since(begin)
}

func (r *rig) take(queue string) (all []message) {
	for r.mq.Len(queue) > 0 {
		all = append(all, subscribertest.Next(r, r.mq.Direct(queue)))
	}
	return all
}

// response drains the requests, and wants exactly one response.
func (r *rig) response() message {
	r.Helper()
	r.drain()
	all := r.take("responses")
	if len(all) != 1 {
		r.Fatalf("got %d responses, want 1", len(all))
	}
	return all[0]
}

func (r *rig) letters() (all []subscriber.DeadLetter) {
	for letter, err := range (subscriber.DeadLetters{Store: r.store}).All(r.Context(), "", nil) {
		expect.NoError(r, err)
		all = append(all, letter)
	}
	return all
}

func bodies(messages []message) (all []string) {
	for _, m := range messages {
		all = append(all, string(m.Body))
	}
	return all
}
