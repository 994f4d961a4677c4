package subscriber_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/storequeue"
	"github.com/subscriber/subscriber/internal/testmq"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/simplemq"
	"github.com/subscriber/subscriber/store"
)

// A process is one subscriber among several on a rig. It reaches the store and the request queue through itself, so that it can die.
type process struct {
	store.Store
	rig      *rig
	requests subscriber.Queue
	dead     atomic.Bool

	subscriber *subscriber.Subscriber
	stop       func()
}

// The kinds of request queue.
const (
	onSimpleMQ = "simplemq"
	inTheStore = "store"
)

var errDead = errors.New("the process is dead")

func onBothQueues(t *testing.T, test func(r *rig, kind string)) {
	for _, kind := range []string{onSimpleMQ, inTheStore} {
		t.Run(kind, func(t *testing.T) { bubble(t, func(r *rig) { test(r, kind) }) })
	}
}

// process starts a subscriber with the handlers that register gives it.
func (r *rig) process(kind string, register func(*subscriber.Subscriber), opts ...subscriber.Option) *process {
	p := &process{Store: r.store, rig: r}
	p.requests = r.queueOn(kind, p, p)
	opts = append([]subscriber.Option{subscriber.WithStore(p), subscriber.WithResponseQueue(r.mq.Queue("responses")), quiet}, opts...)
	p.subscriber = subscriber.New(p.requests, opts...)
	register(p.subscriber)
	p.stop = start(r, p.subscriber)
	return p
}

func (r *rig) queueOn(kind string, s store.Store, transport http.RoundTripper) (q subscriber.Queue) {
	q = simplemq.New("requests", testmq.Key, simplemq.WithURL("http://simplemq.test"), simplemq.WithHTTPClient(&http.Client{Transport: transport}))
	if kind == inTheStore {
		q = storequeue.New(s, queue.Info{System: "test", Name: "requests"}, storequeue.Lease)
	}
	r.Cleanup(func() { expect.NoError(r, q.Close()) })
	return q
}

// sendOn sends a message for a job. Its key is its body up to a colon.
func (r *rig) sendOn(kind, job string, bodies ...string) {
	var q subscriber.Queue = r.mq.Direct("requests")
	if kind == inTheStore {
		q = storequeue.New(r.store, queue.Info{Name: "requests"}, storequeue.Lease)
	}
	for _, body := range bodies {
		expect.NoError(r, q.Send(r.Context(), message{Headers: headers{"job": job}, Body: []byte(body)}))
	}
}

var byKey = subscriber.Key(func(m message) (string, error) {
	key, _, _ := strings.Cut(string(m.Body), ":")
	return key, nil
})

func numbered(prefix string, n int) (bodies []string) {
	for i := range n {
		bodies = append(bodies, fmt.Sprint(prefix, i))
	}
	return bodies
}

// left counts the messages on the request queue and in its backlog.
func (r *rig) left() int {
	n := r.mq.Len("requests")
	for _, prefix := range []string{storequeue.Prefix, "backlog:"} {
		backlogs, err := r.store.Backlogs(r.Context(), prefix)
		expect.NoError(r, err)
		for _, b := range backlogs {
			n += b.Count
		}
	}
	return n
}

// finish waits until no message is left.
func (r *rig) finish() {
	r.Helper()
	for begin := time.Now(); r.left() > 0; time.Sleep(100 * time.Millisecond) {
		if time.Since(begin) > 20*time.Minute {
			r.Fatalf("%d messages are left", r.left())
		}
	}
}

// kill ends the process with no last word to the store or the request queue.
func (p *process) kill() {
	p.dead.Store(true)
	p.subscriber.Abort()
	p.stop()
}

func (p *process) RoundTrip(r *http.Request) (*http.Response, error) {
	if p.dead.Load() {
		return nil, errDead
	}
	return p.rig.mq.RoundTrip(r)
}

// reach takes the time of a commit, and waits while the store is locked.
func (p *process) reach(ctx context.Context) error {
	for wait := time.Millisecond; !p.dead.Load(); wait = 100 * time.Millisecond {
		if !wake.Sleep(ctx, wait) {
			return ctx.Err()
		}
		if !p.rig.store.locked.Load() && !p.dead.Load() {
			return nil
		}
	}
	return errDead
}

func (p *process) Write(ctx context.Context, writes ...store.Write) []error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if err := p.reach(ctx); err != nil {
		return slices.Repeat([]error{err}, len(writes))
	}
	return p.Store.Write(ctx, writes...)
}

func (p *process) Claim(ctx context.Context, c store.Claim) (store.Claimed, error) {
	if err := p.reach(ctx); err != nil {
		return store.Claimed{}, err
	}
	return p.Store.Claim(ctx, c)
}
