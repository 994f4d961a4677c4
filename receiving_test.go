package subscriber_test

import (
	"net/http"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testmq"
)

func TestRenewalsDoNotStarveDeletes(t *testing.T) {
	for _, limit := range []float64{0.5, 2, 5, 10} {
		for _, ours := range []bool{true, false} {
			bubble(t, func(r *rig) {
				requests, opts := r.mq.Queue("requests"), []subscriber.Option{quiet}
				if service := rate.NewLimiter(rate.Limit(max(limit, 2)), 5); ours {
					opts = append(opts, subscriber.WithCallRate(requests, subscriber.Rate(limit)))
				} else {
					r.mq.Fault = func(string, int) int { return map[bool]int{false: http.StatusTooManyRequests}[service.Allow()] }
				}
				r.put("a", 40)
				s := subscriber.New(requests, opts...)
				s.Handle("a", nil, r.echo(4*time.Second, nil), subscriber.MaxConcurrency(32))
				start(r, s)
				expect.Between(r, "seconds", r.drain().Seconds(), 8, 40*12/limit)
				expect.Between(r, "runs", len(r.ran()), 40, 44)
			})
		}
	}
}

func TestLongJobOnASlowService(t *testing.T) {
	bubble(t, func(r *rig) {
		r.mq.RTT = 1500 * time.Millisecond
		r.put("a", 1)
		s := r.subscriber()
		s.Handle("a", nil, r.echo(20*time.Second, nil))
		start(r, s)
		r.drain()
		expect.Equal(r, "runs", len(r.ran()), 1)
	})
}

func TestSlowHandlerShedsWhatAWideBurstBroughtAndKeepsItsOrder(t *testing.T) {
	for _, serial := range []subscriber.HandlerOption{subscriber.MaxConcurrency(1), subscriber.Blocking()} {
		for _, takes := range []time.Duration{700 * time.Millisecond, 10 * time.Second} {
			bubble(t, func(r *rig) {
				r.put("wide", 300)
				want := r.put("slow", 70)
				s := r.subscriber()
				s.Handle("wide", job("wide"), returning("", nil), subscriber.MaxConcurrency(64))
				s.Handle("slow", job("slow"), r.echo(takes, nil), serial)
				start(r, s)
				time.Sleep(5 * time.Second)
				before := r.mq.Calls(testmq.Extend)
				time.Sleep(5 * time.Second)
				expect.Between(r, "messages renewed", (r.mq.Calls(testmq.Extend)-before)/3, 0, 2+int(5*time.Second/takes))
				r.drain()
				expect.Equal(r, "order", r.ran(), want)
			})
		}
	}
}

func TestDeadLetterQueueThatIsDownBlocksNothing(t *testing.T) {
	bubble(t, func(r *rig) {
		other := &testmq.Service{Fault: func(op string, _ int) int {
			return map[bool]int{true: http.StatusBadGateway}[op == testmq.Send && time.Now().Minute() == 0]
		}}
		r.put("a", 20)
		s := r.subscriber(subscriber.WithDeadLetterQueue(other.Queue("dead-letters")), quiet)
		s.Handle("a", nil, returning("", subscriber.Reject(nil)), subscriber.Respond())
		start(r, s)
		time.Sleep(10 * time.Second)
		expect.Equal(r, "responses", r.mq.Len("responses"), 20)
		r.drain()
		expect.Equal(r, "published", other.Len("dead-letters"), 20)
	})
}

func TestAnAttemptThatDidNotFailIsNotUsed(t *testing.T) {
	for _, failing := range []string{testmq.Send, testmq.Extend} {
		bubble(t, func(r *rig) {
			r.mq.Fault = func(op string, _ int) int {
				return map[bool]int{true: http.StatusBadGateway}[op == failing && time.Now().Minute() == 0]
			}
			r.put("a", 1)
			run := func() func() {
				s := r.subscriber(subscriber.WithShutdownTimeout(time.Second), quiet)
				s.Handle("a", nil, r.echo(8*time.Second, nil), subscriber.Respond(), subscriber.Retries(subscriber.Retry{MaxAttempts: 1}))
				return start(r, s)
			}
			stop := run()
			time.Sleep(20 * time.Second)
			stop()
			run()
			expect.Equal(r, "status", r.response().Headers["x-status"], "success")
		})
	}
}
