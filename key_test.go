package subscriber_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/wake"
)

// A ledger is an independent record of how keyed messages, "KEY:N", were handled.
type ledger struct {
	mu      sync.Mutex
	busy    map[string]bool
	reached map[string]int // the N that each key began last
	done    map[string]bool
	faults  []string
}

func newLedger() *ledger {
	return &ledger{busy: map[string]bool{}, reached: map[string]int{}, done: map[string]bool{}}
}

// handler fails the first attempt at every fifth message of a key.
func (l *ledger) handler(takes time.Duration) subscriber.HandlerFunc {
	return func(ctx context.Context, req *request) (message, error) {
		key, number, _ := strings.Cut(string(req.Body), ":")
		n, _ := strconv.Atoi(number)
		l.mu.Lock()
		if l.busy[key] || n < l.reached[key] || n > 0 && !l.done[fmt.Sprint(key, ":", n-1)] {
			l.faults = append(l.faults, fmt.Sprintf("%s began at %v after %d (busy: %v)", req.Body, time.Now().Format("04:05.000"), l.reached[key], l.busy[key]))
		}
		l.busy[key] = true
		l.reached[key] = n
		l.mu.Unlock()

		finished := wake.Sleep(ctx, takes)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.busy[key] = false
		if !finished || n%5 == 3 && req.Attempt == 1 {
			return message{}, errors.New("not yet")
		}
		l.done[string(req.Body)] = true
		return message{}, nil
	}
}

func TestKeysKeepTheirOrderThroughRetriesRestartsCrashesAndReloads(t *testing.T) {
	for seed := range uint64(6) {
		onBothQueues(t, func(r *rig, kind string) {
			random := rand.New(rand.NewPCG(seed, 1))
			r.mq.Jitter = 30 * time.Millisecond
			l := newLedger()
			register := func(s *subscriber.Subscriber) {
				s.Handle("keyed", job("keyed"), l.handler(40*time.Millisecond), byKey, subscriber.MaxConcurrency(4), subscriber.Retries(subscriber.Retry{MaxAttempts: 50}))
				s.Handle("plain", job("plain"), r.echo(time.Second, nil), subscriber.MaxConcurrency(2))
			}
			processes := []*process{r.process(kind, register), r.process(kind, register)}
			sent := map[string]int{}
			const rounds, each = 10, 20
			for round := range rounds {
				for range each {
					key := fmt.Sprint("k", random.IntN(6))
					r.sendOn(kind, "keyed", fmt.Sprint(key, ":", sent[key]))
					sent[key]++
				}
				r.sendOn(kind, "plain", fmt.Sprint(round))
				// Soon enough to find some messages between the queue and the store.
				time.Sleep(time.Duration(random.IntN(2000)) * map[string]time.Duration{onSimpleMQ: 500 * time.Microsecond, inTheStore: 2 * time.Microsecond}[kind])
				i := random.IntN(len(processes))
				switch random.IntN(3) {
				case 0:
					processes[i].kill()
					processes[i] = r.process(kind, register)
				case 1:
					processes[i].stop()
					processes[i] = r.process(kind, register)
				default:
					expect.NoError(r, processes[i].subscriber.Reload(r.Context(), register))
				}
				time.Sleep(time.Duration(random.IntN(12)) * time.Second)
			}
			r.finish()
			expect.Equal(r, fmt.Sprint("faults with seed ", seed), l.faults, nil)
			expect.Equal(r, "messages done", len(l.done), rounds*each)
			expect.Equal(r, "plain messages", len(slices.Compact(slices.Sorted(slices.Values(r.ran())))), rounds)
		})
	}
}

func TestAKeyInBackoffSlowsNoOtherAndADeadLetterFreesIt(t *testing.T) {
	onBothQueues(t, func(r *rig, kind string) {
		r.sendOn(kind, "a", "stuck:0", "stuck:1", "free:0", "free:1", "bad")
		keyOf := subscriber.Key(func(m message) (string, error) {
			if key, _, ok := strings.Cut(string(m.Body), ":"); ok {
				return key, nil
			}
			return "", errors.New("no colon")
		})
		r.process(kind, func(s *subscriber.Subscriber) {
			s.HandleFunc("a", nil, func(ctx context.Context, req *request) (message, error) {
				if string(req.Body) == "stuck:0" {
					return message{}, errors.New("no")
				}
				return r.echo(0, nil)(ctx, req)
			}, keyOf, subscriber.Retries(subscriber.Retry{MaxAttempts: 2, Backoff: time.Minute}))
		})
		time.Sleep(2 * time.Second)
		expect.Equal(r, "run during the backoff", r.ran(), []string{"free:0", "free:1"})
		r.finish()
		expect.Equal(r, "run in the end", r.ran(), []string{"free:0", "free:1", "stuck:1"})
		var letters []string
		for _, l := range r.letters() {
			letters = append(letters, fmt.Sprint(string(l.Body), " ", l.Reason, " ", l.Handler, " ", l.Queue, " ", l.Attempts))
		}
		expect.Equal(r, "dead letters", letters, []string{"stuck:0 exhausted a requests 2", "bad rejected a requests 0"})
	})
}

func TestKeysKeepTheirOrderWhenTheirHandlerIsRenamed(t *testing.T) {
	onBothQueues(t, func(r *rig, kind string) {
		l := newLedger()
		named := func(name string) func(*subscriber.Subscriber) {
			return func(s *subscriber.Subscriber) {
				s.Handle(name, nil, l.handler(time.Second), byKey, subscriber.MaxConcurrency(4), subscriber.Retries(subscriber.Retry{}))
			}
		}
		bodies := numbered("k:", 30)
		r.sendOn(kind, "a", bodies[:10]...)
		p := r.process(kind, named("first"))
		time.Sleep(4500 * time.Millisecond) // k:3 is in backoff
		p.stop()
		r.sendOn(kind, "a", bodies[10:20]...)
		p = r.process(kind, named("second"))
		time.Sleep(12 * time.Second)
		expect.NoError(r, p.subscriber.Reload(r.Context(), named("third")))
		r.sendOn(kind, "a", bodies[20:]...)
		r.finish()
		expect.Equal(r, "faults", l.faults, nil)
		expect.Equal(r, "messages done", len(l.done), 30)
	})
}

func TestKeysKeepTheirOrderWhenTheirHandlerIsRenamedAfterACrash(t *testing.T) {
	onBothQueues(t, func(r *rig, kind string) {
		l := newLedger()
		named := func(name string) func(*subscriber.Subscriber) {
			return func(s *subscriber.Subscriber) {
				s.Handle(name, nil, l.handler(time.Second), byKey, subscriber.Retries(subscriber.Retry{}))
			}
		}
		bodies := numbered("k:", 10)
		r.sendOn(kind, "a", bodies[:8]...)
		p := r.process(kind, named("first"))
		time.Sleep(2500 * time.Millisecond)
		p.kill()
		r.sendOn(kind, "a", bodies[8:]...)
		r.process(kind, named("second"))
		r.finish()
		expect.Equal(r, "faults", l.faults, nil)
		expect.Equal(r, "messages done", len(l.done), 10)
	})
}

func TestANewKeyHoldsForTheMessagesThatWereWaiting(t *testing.T) {
	for _, reload := range []bool{false, true} {
		onBothQueues(t, func(r *rig, kind string) {
			l := newLedger()
			succeeds := func(ctx context.Context, req *request) (message, error) {
				req.Attempt = 2
				return l.handler(time.Second)(ctx, req)
			}
			with := func(opts ...subscriber.HandlerOption) func(*subscriber.Subscriber) {
				return func(s *subscriber.Subscriber) { s.HandleFunc("a", nil, succeeds, opts...) }
			}
			keyed := with(byKey, subscriber.MaxConcurrency(4))
			var bodies []string
			for n := range 10 {
				bodies = append(bodies, fmt.Sprint("a:", n), fmt.Sprint("b:", n))
			}
			r.sendOn(kind, "a", bodies[:16]...)
			p := r.process(kind, with(subscriber.Backlog(), subscriber.MaxConcurrency(1)))
			time.Sleep(2500 * time.Millisecond)
			if reload {
				expect.NoError(r, p.subscriber.Reload(r.Context(), keyed))
			} else {
				p.stop()
				r.process(kind, keyed)
			}
			r.sendOn(kind, "a", bodies[16:]...)
			r.finish()
			expect.Equal(r, "faults", l.faults, nil)
			expect.Equal(r, "messages done", len(l.done), 20)
		})
	}
}
