package subscriber_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf8"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testmq"
	"github.com/subscriber/subscriber/subscribertest"
)

func returning(body string, err error) subscriber.HandlerFunc {
	return func(context.Context, *request) (message, error) { return message{Body: []byte(body)}, err }
}

func TestResponseHeaders(t *testing.T) {
	for name, test := range map[string]struct {
		request, want headers
		err           error
	}{
		"stale status is replaced": {
			request: headers{"a": "b", "x-status": "error", "x-exit-code": "3", "rabbitmq.header.x-status": "error", "rabbitmq.header.x-exit-code": "3"},
			want:    headers{"a": "b", "x-status": "success"},
		},
		"RPC": {
			request: headers{"rabbitmq.exchange": "jobs", "rabbitmq.routing_key": "k", "rabbitmq.reply_to": "me", "rabbitmq.correlation_id": "7"},
			err:     &subscriber.ExitError{Code: 3},
			want: headers{
				"rabbitmq.exchange": "", "rabbitmq.routing_key": "me", "rabbitmq.correlation_id": "7",
				"rabbitmq.header.x-status": "error", "rabbitmq.header.x-exit-code": "3",
			},
		},
		"an empty reply_to is no RPC": {
			request: headers{"rabbitmq.routing_key": "k", "rabbitmq.reply_to": ""},
			err:     errors.New("no"),
			want:    headers{"rabbitmq.routing_key": "k", "rabbitmq.reply_to": "", "x-status": "error", "x-exit-code": "1", "rabbitmq.header.x-responded-by": "test"},
		},
	} {
		response, _ := subscribertest.Handle(t, returning("", test.err), message{Headers: test.request})
		expect.Equal(t, name, response.Headers, test.want)
	}
}

func TestErrorResponsesSayWhy(t *testing.T) {
	for cause, test := range map[string]struct {
		handler subscriber.HandlerFunc
		code    string
	}{
		"panic: boom":         {func(context.Context, *request) (message, error) { panic("boom") }, "1"},
		"timed out after 30s": {func(ctx context.Context, _ *request) (message, error) { <-ctx.Done(); return message{}, ctx.Err() }, "-1"},
		"too large":           {returning(strings.Repeat("x", 200_000), nil), "1"},
		"終わり":                 {returning("", &subscriber.ExitError{Code: 9, Stderr: strings.Repeat("長", 3000) + "終わり"}), "9"},
	} {
		bubble(t, func(r *rig) {
			r.put("a", 1)
			s := r.subscriber(quiet)
			s.Handle("a", nil, test.handler, subscriber.Respond())
			start(r, s)
			response := r.response()
			expect.Contains(r, string(response.Body), cause)
			expect.Equal(r, "exit code", response.Headers["x-exit-code"], test.code)
			expect.Equal(r, "at most 4 KB of whole characters", len(response.Body) <= 4096 && utf8.Valid(response.Body), true)
		})
	}
}

func TestRequestWhoseHeadersFillTheResponseIsStillAnswered(t *testing.T) {
	bubble(t, func(r *rig) {
		r.send(headers{"rabbitmq.reply_to": "me", "rabbitmq.correlation_id": "7", "big": strings.Repeat("x", 191_900)}, "")
		s := r.subscriber()
		s.Handle("a", nil, returning("done", nil), subscriber.Respond())
		start(r, s)
		response := r.response()
		expect.Contains(r, string(response.Body), "too large")
		expect.Equal(r, "routing", response.Headers["rabbitmq.routing_key"]+response.Headers["rabbitmq.correlation_id"], "me7")
	})
}

func TestRefusedResponseIsKept(t *testing.T) {
	bubble(t, func(r *rig) {
		r.mq.Fault = func(op string, n int) int {
			return map[bool]int{true: http.StatusBadRequest}[op == testmq.Send && n == 1]
		}
		r.put("a", 1)
		s := r.subscriber()
		s.Handle("a", nil, returning("receipt", nil), subscriber.Respond())
		start(r, s)
		expect.Equal(r, "status", r.response().Headers["x-status"], "error")
		letter := r.letters()[0]
		expect.Equal(r, "reason", letter.Reason, subscriber.ReasonUndeliverable)
		expect.NoError(r, subscriber.DeadLetters{Store: r.store, Responses: r.mq.Queue("responses")}.Resend(r.Context(), letter.ID))
		expect.Equal(r, "response", string(r.response().Body), "receipt")
	})
}

func TestResponsesThatComeBackDoNotLoop(t *testing.T) {
	bubble(t, func(r *rig) {
		s := r.subscriber()
		s.Handle("one, two", nil, r.echo(0, nil), subscriber.Respond())
		s.Handle("one", nil, r.echo(0, nil), subscriber.Respond())
		start(r, s)
		r.send(headers{"rabbitmq.exchange": "jobs", "rabbitmq.routing_key": "k", "rabbitmq.header.x-call-id": "7"}, "")
		for range 2 {
			bridged := r.response().Headers
			delete(bridged, "x-status")
			r.send(bridged, "")
		}
		r.drain()
		expect.Equal(r, "runs and responses", []int{len(r.ran()), r.mq.Len("responses")}, []int{2, 0})
		expect.Contains(r, r.letters()[0].Cause, "routed back")
	})
}

func TestSecretsAreMasked(t *testing.T) {
	bubble(t, func(r *rig) {
		var log strings.Builder
		spans := tracetest.NewInMemoryExporter()
		s := r.subscriber(subscriber.WithSecrets("s3cr3t-value"), subscriber.WithLogger(slog.New(slog.NewJSONHandler(&log, nil))),
			subscriber.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSyncer(spans))))
		s.HandleFunc("a", nil, func(_ context.Context, req *request) (message, error) {
			req.Log.WithGroup("g").Info("using s3cr3t-value", "keys", []string{"s3cr3t-value"})
			return message{}, subscriber.Reject(errors.New("s3cr3t-value fails at postgres://me:hunter2@db/x"))
		}, subscriber.Respond(), subscriber.LogMessage("charging", "amount", "password", "absent"))
		r.send(headers{"rabbitmq.header.Authorization": "Bearer t0ken", "job": "visible"}, `{"amount": 12345678901234567890, "password": "pa55", "card": "4111"}`)
		stop := start(r, s)
		response := r.response()
		time.Sleep(time.Second)
		stop()

		seen := log.String() + string(response.Body) + r.letters()[0].Cause
		for _, span := range spans.GetSpans() {
			seen += span.Status.Description
			for _, a := range span.Attributes {
				seen += string(a.Key) + "=" + a.Value.String()
			}
		}
		expect.Contains(r, seen, `"body.amount":12345678901234567890`, "request.header.job=visible", "postgres://me:********@db", "messaging.system=simplemq")
		expect.Lacks(r, seen, "s3cr3t", "hunter2", "t0ken", "pa55", `"4111"`, "body.absent")
	})
}

func TestAResultThatIsTooLargeIsAnErrorResponseAndADeadLetter(t *testing.T) {
	for _, result := range []message{{Body: bytes.Repeat([]byte{0xff}, 150_000)}, {Headers: headers{"big": strings.Repeat("x", 200_000)}}} {
		bubble(t, func(r *rig) {
			r.put("a", 1)
			s := r.subscriber(quiet)
			s.HandleFunc("a", nil, func(context.Context, *request) (message, error) { return result, nil }, subscriber.Respond())
			start(r, s)
			expect.Equal(r, "status", r.response().Headers["x-status"], "error")
			expect.Equal(r, "dead letter", []string{string(r.letters()[0].Reason), string(r.letters()[0].Body)}, []string{"rejected", "a0"})
			time.Sleep(time.Second)
			expect.Equal(r, "processed and errors", []int64{s.Stats()[0].Processed, s.Stats()[0].Errors}, []int64{0, 1})
		})
	}
}

// A namedSystem is a queue that claims to be on another system.
type namedSystem struct {
	subscriber.Queue
	system string
}

func (q namedSystem) Info() subscriber.QueueInfo {
	info := q.Queue.Info()
	info.System = q.system
	return info
}

func TestOnRabbitMQAResponseFollowsTheRequestsRoutingOnlyIfTheHandlerSaysSo(t *testing.T) {
	routing := headers{"rabbitmq.exchange": "shop", "rabbitmq.routing_key": "orders.created"}
	for _, test := range []struct {
		system string
		result headers
		want   string
	}{
		{"rabbitmq", nil, "/"},
		{"rabbitmq", routing, "/"},
		{"rabbitmq", headers{"rabbitmq.routing_key": "orders.billed"}, "shop/orders.billed"},
		{"simplemq", nil, "shop/orders.created"},
	} {
		bubble(t, func(r *rig) {
			r.send(routing, "")
			s := r.subscriber(subscriber.WithResponseQueue(namedSystem{r.mq.Queue("responses"), test.system}))
			s.HandleFunc("a", nil, func(context.Context, *request) (message, error) { return message{Headers: test.result}, nil }, subscriber.Respond())
			start(r, s)
			got := r.response().Headers
			expect.Equal(r, "route", got["rabbitmq.exchange"]+"/"+got["rabbitmq.routing_key"], test.want)
		})
	}
}

func TestBinaryHeadersSurviveResponsesAndDeadLetters(t *testing.T) {
	bubble(t, func(r *rig) {
		const id = "\x00\xff\xfe"
		r.send(headers{"rabbitmq.correlation_id": id}, "")
		s := r.subscriber(quiet)
		s.Handle("a", nil, returning("", subscriber.Reject(nil)), subscriber.Respond())
		start(r, s)
		expect.Equal(r, "in the response", r.response().Headers["rabbitmq.correlation_id"], id)
		expect.Equal(r, "in the dead letter", r.letters()[0].Headers["rabbitmq.correlation_id"], id)
	})
}

// A slowBatcher takes 10 ms for a batch, and refuses every seventh.
type slowBatcher struct {
	subscriber.Queue
	calls *atomic.Int64
}

func (q slowBatcher) SendAll(ctx context.Context, messages []message) []error {
	time.Sleep(10 * time.Millisecond)
	if q.calls.Add(1)%7 == 0 {
		return slices.Repeat([]error{errors.New("a hiccup")}, len(messages))
	}
	return q.Queue.(subscriber.BatchSender).SendAll(ctx, messages)
}

func TestASerialHandlersResponsesShareCallsAndKeepTheirOrder(t *testing.T) {
	bubble(t, func(r *rig) {
		want := numbered("", 1000)
		r.sendOn(inTheStore, "a", want...)
		responses := slowBatcher{subscribertest.NewQueue("responses"), new(atomic.Int64)}
		r.process(inTheStore, func(s *subscriber.Subscriber) {
			s.HandleFunc("a", nil, func(_ context.Context, req *request) (message, error) {
				if strings.HasSuffix(string(req.Body), "00") {
					return message{}, subscriber.Reject(errors.New(string(req.Body)))
				}
				return message{Body: req.Body}, nil
			}, subscriber.Respond())
		}, subscriber.WithResponseQueue(responses))
		r.finish()
		var got []string
		for range want {
			got = append(got, string(subscribertest.Next(r, responses).Body))
		}
		expect.Equal(r, "responses", got, want)
		expect.Between(r, "calls", responses.calls.Load(), 1, 100)
	})
}
