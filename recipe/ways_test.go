package recipe_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testmq"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

func TestMessagesStartRunsAndAreAnsweredAtTheirEnd(t *testing.T) {
	bubble(t, func(r *rig) {
		r.work(recipe.New("r", r.step("a", sleeping(5*time.Second)), r.step("b", func(_ context.Context, run *run) error {
			return map[int]error{1: subscriber.Reject(errors.New("out of stock"))}[run.Input.N]
		})))
		requests := subscribertest.NewQueue("requests")
		r.Cleanup(func() { expect.NoError(r.T, requests.Close()) })
		s := subscriber.New(requests, r.options()...)
		r.Subscribe(s, "r", nil, subscriber.Respond())
		launch(r.T, s.Run)
		client := subscriber.NewClient(requests, r.options()...)
		call := func(body string, headers map[string]string) (string, error) {
			response, err := client.Call(r.Context(), subscriber.Message{Headers: headers, Body: []byte(body)})
			return string(response.Body), err
		}

		same := map[string]string{"idempotency-key": "order-17"}
		second := make(chan string)
		go func() { body, _ := call(`{"N":0}`, same); second <- body }()
		body, err := call(`{"N":0}`, same)
		expect.NoError(r.T, err)
		expect.Equal(r.T, "responses", []string{body, <-second}, []string{`{"N":0,"data":["a","b"]}`, `{"N":0,"data":["a","b"]}`})
		expect.Equal(r.T, "calls", r.called(), []string{"a", "b"})

		_, err = call(`{"N":1}`, nil)
		expect.Fails(r.T, err, "dead at step b: out of stock")
		_, err = call(`not JSON`, nil)
		expect.Fails(r.T, err, "not JSON")
	})
}

func TestRedeliveryStartsNothingAndAnOutageAcksNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := &faulty{Store: new(store.Memory)}
		r, mq := newRig(t, disk), new(testmq.Service)
		r.work(recipe.New("r", r.step("a", nil)))
		subscribe := func() (stop func()) {
			s := subscriber.New(mq.Queue("requests"), subscriber.WithLogger(subscribertest.Logger(t)), subscriber.WithShutdownTimeout(time.Second))
			r.Subscribe(s, "r", nil)
			return launch(t, s.Run)
		}
		mq.Fault = func(op string, _ int) int {
			return map[bool]int{true: http.StatusBadGateway}[op == testmq.Delete && time.Now().Minute() < 2]
		}
		expect.NoError(t, mq.Direct("requests").Send(t.Context(), subscriber.Message{}))
		disk.down.Store(true)
		stop := subscribe()
		time.Sleep(time.Minute)
		expect.Equal(t, "deletes during the outage", mq.Calls(testmq.Delete), 0)
		expect.Fails(t, r.Ready(t.Context()), "the store has failed")

		disk.down.Store(false)
		time.Sleep(time.Minute - 10*time.Second)
		stop() // the run has started, and its message could not be deleted
		subscribe()
		time.Sleep(time.Minute)
		expect.NoError(t, r.Ready(t.Context()))
		expect.Equal(t, "requests, runs and calls", []int{mq.Len("requests"), len(r.list(recipe.Filter{})), len(r.called())}, []int{0, 1, 1})
	})
}

// requested has n messages start runs of "r".
func (r *rig) requested(n int, body string) {
	requests := subscribertest.NewQueue("requests")
	defer requests.Close()
	expect.NoError(r.T, errors.Join(subscriber.NewClient(requests).SendAll(r.Context(), slices.Repeat([]subscriber.Message{{Body: []byte(body)}}, n))...))
	s := subscriber.New(requests, r.options()...)
	r.Subscribe(s, "r", nil, subscriber.Respond())
	defer launch(r.T, s.Run)()
	time.Sleep(100 * time.Millisecond)
}

func TestADrainAnswersTheRunsThatItFinishes(t *testing.T) {
	bubble(t, func(r *rig) {
		stop := r.work(recipe.New("r", r.step("a", sleeping(time.Second))))
		r.requested(1, "")
		stop()
		expect.Equal(r.T, "response", string(subscribertest.Next(r.T, r.responses).Body), `{"data":["a"]}`)
	})
}

func TestAnotherProgramOnTheStorePublishesNothingOfOurs(t *testing.T) {
	bubble(t, func(r *rig) {
		launch(r.T, recipe.NewEngine(r.store, subscriber.WithLogger(slog.New(slog.DiscardHandler)), subscriber.WithResponseQueue(subscribertest.NewQueue("theirs"))).Run)
		r.work(recipe.New("r", r.step("a", failing(subscriber.Reject(nil)))))
		r.requested(100, "")
		for range 100 {
			subscribertest.Next(r.T, r.responses)
			subscribertest.Next(r.T, r.dead)
		}
	})
}

func TestADeadLetterQueueThatIsDownHoldsUpNoResponse(t *testing.T) {
	bubble(t, func(r *rig) {
		mq := &testmq.Service{Fault: func(op string, _ int) int {
			return map[bool]int{true: http.StatusBadGateway}[op == testmq.Send && time.Now().Minute() == 0]
		}}
		r.Engine = r.newEngine(subscriber.WithDeadLetterQueue(mq.Queue("dead-letters")), subscriber.WithLogger(slog.New(slog.DiscardHandler)))
		r.Workers = 4
		r.work(recipe.New("r", r.step("a", failing(subscriber.Reject(nil)))))
		r.requested(20, "")
		for range 20 {
			subscribertest.Next(r.T, r.responses)
		}
		expect.Equal(r.T, "seconds", time.Now().Second(), 0)
		id := r.list(recipe.Filter{})[0]
		expect.Fails(r.T, r.Purge(r.Context(), id), "yet to publish")
		time.Sleep(2 * time.Minute)
		expect.Equal(r.T, "published", mq.Len("dead-letters"), 20)
		expect.NoError(r.T, r.Purge(r.Context(), id))
	})
}

func TestMemoryStoreIsRefusedBesideADurableQueue(t *testing.T) {
	r := newRig(t, new(store.Memory))
	r.Add(recipe.New("r", r.step("a", nil)))
	s := subscriber.New(new(testmq.Service).Queue("requests"))
	r.Subscribe(s, "r", nil)
	expect.Fails(t, s.Run(t.Context()), "memory store")
}

func TestHTTP(t *testing.T) {
	r := newRig(t, new(store.Memory))
	r.Add(recipe.New("order", r.step("a", nil), await("paid", 0)), recipe.New("other", r.step("a", nil)), recipe.Trigger(r.step("nightly", nil)))
	for _, test := range []struct {
		request, body, headers string
		status                 int
		answer                 string
	}{
		{"GET /_status", "", "Authorization:", 200, `{"status":"ok"}`},
		{"POST /v2/sequence/order", "{}", "Authorization:Bearer wrong", 401, "token"},
		{"POST /v2/sequence/order", "{}", "Sec-Fetch-Site:cross-site", 403, "cross-origin"},
		{"POST /v2/sequence/order", "\uFEFF{}\r\n", "Idempotency-Key:k|X-Correlation-Id:c", 201, `{"correlationId":"c","runId":"k"}`},
		{"POST /v2/sequence/order", "", "Idempotency-Key:k|Correlation-Id:d", 201, `{"correlationId":"c","runId":"k"}`},
		{"POST /v2/sequence/other", "", "Idempotency-Key:k", 409, "exists"},
		{"POST /v2/trigger/nightly", "", "Authorization:Basic dXNlcjp0b2tlbg==", 201, "runId"},
		{"POST /shop/v2/action/order", `{"meta":{"correlationId":"m"}}`, "Idempotency-Key:a", 201, `{"correlationId":"m","runId":"a"}`},
		{"POST /v2/sub-sequence/order", `{"correlationId":"b"}`, "Idempotency-Key:s", 201, `{"correlationId":"b","runId":"s"}`},
		{"POST /v2/signal/paid?run=k", `{"amount": 3}`, "", 202, `{"runId":"k"}`},
		{"POST /v2/signal/paid?run=k", "", "Authorization:", 401, "token"},
		{"POST /v2/signal/other?run=k", "", "", 409, "no step that awaits"},
		{"POST /v2/signal/paid?run=nope", "", "", 404, "not found"},
		{"POST /v2/signal/paid", "", "", 400, "?run=ID"},
		{"POST /v2/resend", `{"headers":{"run-id":"k"}}`, "", 409, "not dead"},
		{"POST /v2/trigger/order", "", "", 404, "not found"},
		{"POST /v2/sequence/trigger.nightly", "", "", 404, "not found"},
		{"POST /v2/sequence/order", "[]", "", 400, "not a JSON object"},
		{"POST /v2/sequence/order", `{"a":"` + strings.Repeat("x", recipe.MaxMessage) + `"}`, "", 413, "too large"},
		{"POST /v2/sequence/order", strings.Repeat(" ", 5<<20), "", 413, "too large"},
	} {
		method, path, _ := strings.Cut(test.request, " ")
		req, w := httptest.NewRequest(method, path, strings.NewReader(test.body)), httptest.NewRecorder()
		req.Header.Set("Authorization", "Bearer token")
		for header := range strings.SplitSeq(test.headers, "|") {
			name, value, _ := strings.Cut(header, ":")
			req.Header.Set(name, value)
		}
		r.Handler("token").ServeHTTP(w, req)
		expect.Equal(t, test.request, w.Code, test.status)
		expect.Contains(t, w.Body.String(), test.answer)
	}
	expect.Equal(t, "runs", len(r.list(recipe.Filter{})), 4)
}
