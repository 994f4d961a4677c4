package subscriber_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

func TestAShortageUsesNoAttemptKeepsOrderAndShowsInReady(t *testing.T) {
	for _, shortage := range []error{outcome.Shortage(errors.New("no more processes")), &os.PathError{Op: "open", Err: syscall.EMFILE}} {
		onBothQueues(t, func(r *rig, kind string) {
			want := numbered("m", 5)
			r.sendOn(kind, "a", want...)
			p := r.process(kind, func(s *subscriber.Subscriber) {
				s.HandleFunc("a", nil, func(_ context.Context, req *request) (message, error) {
					expect.Equal(r, "attempt", req.Attempt, 1)
					if time.Now().Minute() == 0 {
						return message{}, shortage
					}
					return message{Body: req.Body}, nil
				}, subscriber.Respond(), subscriber.Retries(subscriber.Retry{MaxAttempts: 1}))
			})
			time.Sleep(50 * time.Second)
			expect.Fails(r, p.subscriber.Ready(r.Context()), "shortage")
			r.finish()
			expect.Equal(r, "responses", bodies(r.take("responses")), want)
			expect.Equal(r, "errors", p.subscriber.Stats()[0].Errors, 0)
			time.Sleep(10 * time.Second)
			expect.NoError(r, p.subscriber.Ready(r.Context()))
		})
	}
}

func TestALockedStoreUsesNoAttempt(t *testing.T) {
	for _, takes := range []time.Duration{0, 2 * time.Second, 25 * time.Second} {
		for _, maxAttempts := range []int{1, 3} {
			for _, processes := range []int{1, 2} {
				onBothQueues(t, func(r *rig, kind string) {
					r.sendOn(kind, "a", numbered("m", 6)...)
					for range processes {
						r.process(kind, func(s *subscriber.Subscriber) {
							s.HandleFunc("a", nil, func(ctx context.Context, req *request) (message, error) {
								expect.Equal(r, "attempt", req.Attempt, 1)
								if string(req.Body) == "m1" && time.Now().Second() < 5 && time.Now().Minute() == 0 {
									r.store.locked.Store(true)
								}
								return r.echo(takes, nil)(ctx, req)
							}, subscriber.MaxConcurrency(2), subscriber.Retries(subscriber.Retry{MaxAttempts: maxAttempts}))
						})
					}
					time.Sleep(42 * time.Second)
					expect.Equal(r, "was locked", r.store.locked.Swap(false), true)
					r.finish()
					expect.Equal(r, "dead letters", r.letters(), nil)
					if takes < 15*time.Second || kind == onSimpleMQ { // no handler lost its lease
						expect.Equal(r, "runs", slices.Sorted(slices.Values(r.ran())), numbered("m", 6))
					}
				})
			}
		}
	}
}

func TestAnAttemptThatKillsTheProcessCountsAndThoseBehindItDoNot(t *testing.T) {
	for _, maxAttempts := range []int{1, 3} {
		onBothQueues(t, func(r *rig, kind string) {
			r.sendOn(kind, "a", slices.Concat(numbered("before", 20), []string{"poison"}, numbered("behind", 20))...)
			poisoned := make(chan int, 1)
			var attempts []int
			for r.left() > 0 {
				p := r.process(kind, func(s *subscriber.Subscriber) {
					s.HandleFunc("a", nil, func(ctx context.Context, req *request) (message, error) {
						if string(req.Body) == "poison" {
							poisoned <- req.Attempt
							<-ctx.Done()
						}
						return message{}, ctx.Err()
					}, subscriber.Retries(subscriber.Retry{MaxAttempts: maxAttempts}))
				})
				select {
				case attempt := <-poisoned:
					attempts = append(attempts, attempt)
					time.Sleep(time.Second)
					p.kill()
				case <-time.After(time.Minute):
				}
			}
			expect.Equal(r, "attempts", attempts, []int{1, 2, 3}[:maxAttempts])
			expect.Equal(r, "dead letters", len(r.letters()), 1)
			expect.Contains(r, r.letters()[0].Cause, fmt.Sprint("died during attempt ", maxAttempts))
		})
	}
}

func TestAttemptCountsOutliveAMonthOfRedelivery(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("a", 1)
		register := func(s *subscriber.Subscriber) {
			s.Handle("a", nil, r.echo(0, errors.New("no")), subscriber.Retries(subscriber.Retry{MaxAttempts: 2, Backoff: 10 * time.Minute}))
		}
		p := r.process(onSimpleMQ, register)
		time.Sleep(time.Second)
		p.stop()
		r.store.Advance(32 * 24 * time.Hour)
		r.process(onSimpleMQ, register) // it sweeps after a minute
		r.finish()
		expect.Equal(r, "runs", len(r.ran()), 2)
	})
}

// checkedDisk is a store that can tell of its own trouble.
type checkedDisk struct {
	store.Store
	trouble atomic.Pointer[error]
}

func (d *checkedDisk) Check(context.Context) error { return *d.trouble.Load() }

func TestAnIdleSubscriberNoticesALostStore(t *testing.T) {
	bubble(t, func(r *rig) {
		disk := &checkedDisk{Store: r.store}
		disk.trouble.Store(new(error))
		s := r.subscriber(subscriber.WithStore(disk))
		s.Handle("a", nil, r.echo(0, nil))
		start(r, s)
		time.Sleep(time.Second)
		expect.NoError(r, s.Ready(r.Context()))
		disk.trouble.Store(new(errors.New("the file was removed")))
		expect.Fails(r, s.Ready(r.Context()), "the file was removed")
		disk.trouble.Store(new(error))
		expect.NoError(r, s.Ready(r.Context()))
	})
	bubble(t, func(r *rig) {
		s := r.subscriber()
		s.Handle("a", nil, r.echo(0, nil))
		start(r, s)
		r.store.fail(errors.New("connection refused"))
		time.Sleep(time.Second)
		expect.NoError(r, s.Ready(r.Context())) // it may be a hiccup
		time.Sleep(15 * time.Second)
		expect.Fails(r, s.Ready(r.Context()), "connection refused")
	})
}

// A hungStore answers no read.
type hungStore struct{ store.Store }

func (hungStore) Get(ctx context.Context, _ ...string) ([]store.Record, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestAStoreThatHangsDoesNotSlowHandlersThatNeedNone(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("a", 300)
		s := r.subscriber(subscriber.WithStore(hungStore{r.store}))
		s.Handle("a", nil, r.echo(0, nil))
		start(r, s)
		expect.Between(r, "time", r.drain(), 0, 15*time.Second) // 300 round trips, and one wait for the store
	})
}

// A countingQueue is one whose broker counts each message that is given back.
type countingQueue struct {
	subscriber.Queue
	returns *atomic.Int64
}

func (q countingQueue) Info() queue.Info {
	info := q.Queue.Info()
	info.CountsReturns = true
	return info
}

func (q countingQueue) Receive(ctx context.Context, limit int) ([]*queue.Delivery, error) {
	deliveries, err := q.Queue.Receive(ctx, limit)
	for _, d := range deliveries {
		d.Receipt = countingReceipt{d.Receipt, q.returns}
	}
	return deliveries, err
}

type countingReceipt struct {
	queue.Receipt
	returns *atomic.Int64
}

func (r countingReceipt) Release(ctx context.Context, after time.Duration) error {
	r.returns.Add(1)
	return r.Receipt.Release(ctx, after)
}

func TestFlowControlGivesNothingBackWhereThatCounts(t *testing.T) {
	for _, serial := range []subscriber.HandlerOption{subscriber.MaxConcurrency(1), subscriber.Blocking()} {
		bubble(t, func(r *rig) {
			requests := countingQueue{subscribertest.NewQueue("requests"), new(atomic.Int64)}
			want := numbered("slow", 40)
			for _, body := range slices.Concat(numbered("wide", 300), want) {
				expect.NoError(r, requests.Send(r.Context(), message{Headers: headers{"job": body[:4]}, Body: []byte(body)}))
			}
			s := subscriber.New(requests, quiet)
			s.Handle("wide", job("wide"), returning("", nil), subscriber.MaxConcurrency(64))
			s.Handle("slow", job("slow"), r.echo(8*time.Second, nil), serial)
			start(r, s)
			time.Sleep(10 * time.Minute)
			expect.Equal(r, "order", r.ran(), want)
			expect.Equal(r, "messages given back", requests.returns.Load(), 0)
		})
	}
}
