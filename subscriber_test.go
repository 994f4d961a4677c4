package subscriber_test

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testmq"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

func TestRunFailsAtTheStart(t *testing.T) {
	refuse := func(op string) func(string, int) int {
		return func(called string, _ int) int { return map[string]int{op: http.StatusUnauthorized}[called] }
	}
	for cause, test := range map[string]struct {
		option   subscriber.Option
		handler  subscriber.Handler
		with     subscriber.HandlerOption
		blocking bool
		fault    func(string, int) int
	}{
		"WithResponseQueue":                       {option: subscriber.WithResponseQueue(nil), with: subscriber.Respond()},
		"WithStore":                               {option: subscriber.WithStore(nil), with: subscriber.Retries(subscriber.Retry{})},
		"memory store":                            {option: subscriber.WithStore(new(store.Memory))},
		"neither a key":                           {with: byKey, blocking: true},
		"to keep its messages in":                 {option: subscriber.WithStore(nil), with: subscriber.Backlog()},
		"not among the request queues":            {with: subscriber.From("other")},
		`two request queues are named "requests"`: {option: subscriber.WithRequestQueue(subscribertest.NewQueue("requests"))},
		"negative":                                {with: subscriber.MaxConcurrency(-1)},
		"no-such-program":                         {handler: &subscriber.Exec{Command: []string{"no-such-program"}}},
		"no-such-dir":                             {handler: &subscriber.Exec{Command: []string{"go"}, Dir: "no-such-dir"}},
		`request queue "requests": SimpleMQ refused the api_key`:   {fault: refuse(testmq.Receive)},
		`response queue "responses": SimpleMQ refused the api_key`: {fault: refuse(testmq.Extend)},
	} {
		bubble(t, func(r *rig) {
			r.mq.Fault = test.fault
			if test.option == nil {
				test.option = quiet
			}
			var opts []subscriber.HandlerOption
			if test.with != nil {
				opts = append(opts, test.with)
			}
			if test.blocking {
				opts = append(opts, subscriber.Blocking())
			}
			s := r.subscriber(test.option)
			s.Handle("a", nil, cmp.Or[subscriber.Handler](test.handler, r.echo(0, nil)), opts...)
			expect.Fails(r, s.Run(r.Context()), cause)
		})
	}
}

func TestStopDrainsRunningWorkAndStartsNoMore(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("slow", 10)
		s := r.subscriber()
		s.Handle("slow", nil, r.echo(20*time.Second, nil), subscriber.Respond(), subscriber.MaxConcurrency(2))
		expect.Fails(r, s.Ready(r.Context()), "not started")
		stop := start(r, s)
		time.Sleep(18 * time.Second)
		expect.NoError(r, s.Ready(r.Context())) // busy handlers are no failure
		time.AfterFunc(time.Second, func() { expect.Fails(r, s.Ready(context.Background()), "draining") })
		stop()
		expect.Equal(r, "runs, responses and requests", []int{len(r.ran()), r.mq.Len("responses"), r.mq.Len("requests")}, []int{2, 2, 8})
	})
}

func TestOrderSurvivesARestartOnTheEmbeddedQueue(t *testing.T) {
	bubble(t, func(r *rig) {
		requests := subscribertest.NewQueue("requests")
		defer requests.Close()
		var want []string
		for i := range 20 {
			want = append(want, strconv.Itoa(i))
			expect.NoError(r, requests.Send(r.Context(), message{Body: []byte(want[i])}))
		}
		for range 7 {
			s := subscriber.New(requests, quiet)
			s.Handle("serial", nil, r.echo(time.Second, nil))
			stop := start(r, s)
			time.Sleep(2500 * time.Millisecond)
			stop()
		}
		expect.Equal(r, "order", r.ran(), want)
	})
}

func TestCutShortShutdownKeepsTheMessageAndItsAttempts(t *testing.T) {
	for _, abort := range []bool{true, false} {
		bubble(t, func(r *rig) {
			r.put("slow", 1)
			once := subscriber.Retries(subscriber.Retry{MaxAttempts: 1})
			s := r.subscriber(subscriber.WithShutdownTimeout(2 * time.Second))
			s.Handle("slow", nil, r.echo(20*time.Second, nil), subscriber.Respond(), once)
			stop := start(r, s)
			time.Sleep(time.Second)
			begin := time.Now()
			if abort {
				s.Abort()
			}
			stop()
			expect.Equal(r, "time to stop", time.Since(begin), map[bool]time.Duration{false: 2 * time.Second}[abort])
			expect.Equal(r, "responses and requests", []int{r.mq.Len("responses"), r.mq.Len("requests")}, []int{0, 1})

			s = r.subscriber()
			s.Handle("slow", nil, r.echo(0, nil), subscriber.Respond(), once)
			start(r, s)
			expect.Equal(r, "status", r.response().Headers["x-status"], "success")
		})
	}
}

func TestFailureWithoutAResponseIsRedelivered(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("a", 1)
		s := r.subscriber()
		s.Handle("a", nil, r.echo(0, errors.New("no")))
		start(r, s)
		time.Sleep(14 * time.Second)
		expect.Equal(r, "runs, responses and requests", []int{len(r.ran()), r.mq.Len("responses"), r.mq.Len("requests")}, []int{3, 0, 1})
	})
}

func TestTheRootAndSimpleMQLinkNoOtherBackEnd(t *testing.T) {
	deps, err := exec.Command("go", "list", "-deps", ".", "./simplemq", "./recipe").Output()
	expect.NoError(t, err)
	expect.Contains(t, string(deps), "simplemq-api-go")
	expect.Lacks(t, string(deps), "jsonnet", "sqlite", "pgx", "amqp", "cloud.google.com", "grpc", "exporters", "sacloud-sdk-go", "prometheus")
}
