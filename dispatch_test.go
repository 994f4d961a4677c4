package subscriber_test

import (
	"context"
	"flag"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"
	"pgregory.net/rapid"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testmq"
)

func TestFirstMatchWins(t *testing.T) {
	bubble(t, func(r *rig) {
		s := r.subscriber()
		for _, h := range []struct {
			name  string
			match subscriber.Match
		}{{"narrow", subscriber.Match{"job": "a", "env": ""}}, {"wide", job("a")}, {"all", subscriber.Match{}}} {
			s.HandleFunc(h.name, h.match, func(context.Context, *request) (message, error) {
				return message{Body: []byte(h.name)}, nil
			}, subscriber.Respond(), subscriber.Blocking())
		}
		r.send(headers{"job": "a", "env": ""}, "")
		r.send(headers{"job": "a"}, "")
		r.send(headers{"job": "A"}, "")
		start(r, s)
		r.drain()
		expect.Equal(r, "handlers", bodies(r.take("responses")), []string{"narrow", "wide", "all"})
	})
}

func TestSerialHandlerKeepsQueueOrder(t *testing.T) {
	expect.NoError(t, flag.Set("rapid.seed", "1"))
	expect.NoError(t, flag.Set("rapid.checks", "25"))
	rapid.Check(t, func(rt *rapid.T) {
		jitter := time.Duration(rapid.IntRange(0, 200).Draw(rt, "jitter")) * time.Millisecond
		gaps := rapid.SliceOfN(rapid.IntRange(0, 12), 1, 20).Draw(rt, "wide messages before each serial one")
		serial := rapid.SampledFrom([]subscriber.HandlerOption{subscriber.Blocking(), subscriber.MaxConcurrency(1)}).Draw(rt, "option")
		var want, ran, answered []string
		bubble(t, func(r *rig) {
			r.mq.Jitter = jitter
			for i, gap := range gaps {
				r.put("wide", gap)
				want = append(want, strconv.Itoa(i))
				r.send(headers{"job": "serial"}, want[i])
			}
			s := r.subscriber()
			s.Handle("serial", job("serial"), r.echo(time.Millisecond, nil), serial, subscriber.Respond())
			s.HandleFunc("wide", job("wide"), func(context.Context, *request) (message, error) { return message{}, nil }, subscriber.MaxConcurrency(32))
			start(r, s)
			r.drain()
			ran, answered = r.ran(), bodies(r.take("responses"))
		})
		if !slices.Equal(ran, want) || !slices.Equal(answered, want) {
			rt.Fatalf("ran %v and answered %v", ran, answered)
		}
	})
}

func TestNothingIsReceivedOrStartedWhileABlockingHandlerRuns(t *testing.T) {
	bubble(t, func(r *rig) {
		r.mq.Jitter = 15 * time.Millisecond
		r.put("wide", 100)
		r.put("deploy", 1)
		r.put("later", 100)
		s := r.subscriber()
		s.HandleFunc("deploy", job("deploy"), func(context.Context, *request) (message, error) {
			receives := r.mq.Calls(testmq.Receive)
			time.Sleep(time.Minute)
			expect.Equal(r, "receives meanwhile", r.mq.Calls(testmq.Receive)-receives, 0)
			expect.Equal(r, "messages begun", len(r.ran()), 100)
			expect.Lacks(r, strings.Join(r.ran(), " "), "later")
			return message{}, nil
		}, subscriber.Blocking(), subscriber.Timeout(time.Hour))
		s.Handle("rest", nil, r.echo(0, nil), subscriber.MaxConcurrency(64))
		start(r, s)
		r.drain()
		expect.Equal(r, "messages run", len(r.ran()), 200)
	})
}

func TestBusyHandlerLeavesItsBacklogOnTheQueue(t *testing.T) {
	for name, test := range map[string]struct {
		opt           subscriber.HandlerOption
		running, held int
	}{
		"serial": {subscriber.MaxConcurrency(1), 1, 3},
		"wide":   {subscriber.MaxConcurrency(20), 20, 22},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.put("slow", 200)
				s := r.subscriber()
				s.Handle("slow", job("slow"), r.echo(10*time.Second, nil), test.opt)
				s.Handle("idle", job("idle"), r.echo(0, nil), subscriber.MaxConcurrency(64))
				start(r, s)
				time.Sleep(9 * time.Second)
				expect.Equal(r, "running", len(r.ran()), test.running)
				for range 30 {
					expect.Between(r, "held", r.mq.Held("requests"), 0, test.held)
					time.Sleep(time.Second + time.Millisecond)
				}
			})
		})
	}
}

func TestReceivesWidenOnABacklogAndDecayWhenIdle(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("a", 3000)
		s := r.subscriber()
		s.Handle("a", nil, r.echo(20*time.Millisecond, nil), subscriber.MaxConcurrency(64), subscriber.Respond())
		start(r, s)
		expect.Between(r, "round trips for 3,000 messages", r.drain()/r.mq.RTT, 3000/64, 3000/50)

		time.Sleep(200 * time.Millisecond)
		r.put("a", 1)
		expect.Between(r, "wait soon after", r.drain(), 0, 150*time.Millisecond)

		time.Sleep(5 * time.Second)
		before := r.mq.Calls(testmq.Receive)
		time.Sleep(100 * time.Second)
		expect.Between(r, "idle receives in 100 s", r.mq.Calls(testmq.Receive)-before, 95, 100)
	})
}

func TestWorkDoesNotPileUpWhileResponsesFail(t *testing.T) {
	bubble(t, func(r *rig) {
		var down atomic.Bool
		down.Store(true)
		r.mq.Fault = func(op string, _ int) int {
			if op == testmq.Send && down.Load() {
				return http.StatusBadGateway
			}
			return 0
		}
		r.put("a", 300)
		s := r.subscriber(quiet)
		s.Handle("a", nil, r.echo(0, nil), subscriber.MaxConcurrency(4), subscriber.Respond())
		start(r, s)
		time.Sleep(time.Minute)
		expect.Between(r, "run", len(r.ran()), 4, 20)
		expect.Fails(r, s.Ready(r.Context()), "response queue", "502")
		down.Store(false)
		r.drain()
		expect.Equal(r, "runs and responses", []int{len(r.ran()), r.mq.Len("responses")}, []int{300, 300})
		expect.NoError(r, s.Ready(r.Context()))
	})
}

func TestCallRateIsCapped(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("a", 100)
		requests := r.mq.Queue("requests")
		s := subscriber.New(requests, subscriber.WithCallRate(requests, 10), quiet)
		s.Handle("a", nil, r.echo(0, nil), subscriber.MaxConcurrency(64))
		start(r, s)
		expect.Between(r, "time for 200 calls", r.drain(), 19800*time.Millisecond, 21*time.Second)
		expect.Equal(r, "runs", len(r.ran()), 100)
	})
}

func TestSettlesNearTheServiceLimit(t *testing.T) {
	bucket := func(limit, burst int) func() func() bool {
		return func() func() bool { return rate.NewLimiter(rate.Limit(limit), burst).Allow }
	}
	window := func(limit int) func() func() bool {
		return func() func() bool {
			calls := map[int64]int{}
			return func() bool { calls[time.Now().Unix()]++; return calls[time.Now().Unix()] <= limit }
		}
	}
	for name, test := range map[string]struct {
		limit   int
		limiter func() func() bool
	}{
		"10 a second": {10, bucket(10, 10)}, "100 a second": {100, bucket(100, 100)}, "100 with little burst": {100, bucket(100, 5)},
		"600 a second": {600, bucket(600, 60)}, "50 in each second": {50, window(50)}, "300 in each second": {300, window(300)},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				var refused atomic.Int64
				allow := test.limiter()
				r.mq.Fault = func(string, int) int {
					if allow() {
						return 0
					}
					refused.Add(1)
					return http.StatusTooManyRequests
				}
				const seconds = 12
				n := test.limit * seconds / 3
				r.put("a", n)
				s := r.subscriber(quiet)
				s.Handle("a", nil, r.echo(0, nil), subscriber.MaxConcurrency(64), subscriber.Respond())
				start(r, s)
				took := r.drain()
				r.Logf("%v, %d of %d refused", took, refused.Load(), 3*n)
				expect.Between(r, "seconds", took.Seconds(), seconds-1.1, seconds*1.45)
				expect.Between(r, "refused calls", int(refused.Load()), 1, 2*test.limit+3*n/10) // the first burst, and then a tenth
				expect.Equal(r, "runs", len(r.ran()), n)
			})
		})
	}
}

func TestHandlerRate(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("a", 100)
		s := r.subscriber()
		s.Handle("a", nil, r.echo(0, nil), subscriber.MaxConcurrency(64), subscriber.RateLimit(2))
		start(r, s)
		time.Sleep(10 * time.Second)
		expect.Equal(r, "started in 10 s", len(r.ran()), 20)
		expect.Between(r, "held", r.mq.Held("requests"), 0, 3)
		stats := s.Stats()[0]
		expect.Equal(r, "stats", []int64{stats.Processed, stats.Errors}, []int64{20, 0})
	})
}
