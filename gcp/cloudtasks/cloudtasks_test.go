package cloudtasks_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/gcp"
	"github.com/subscriber/subscriber/gcp/cloudtasks"
	"github.com/subscriber/subscriber/gcp/internal/pushtest"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/faketasks"
	"github.com/subscriber/subscriber/subscribertest"
)

var (
	token = gcp.PushAuth{Token: "secret"}
	oidc  = gcp.PushAuth{ServiceAccount: "push@p.iam.example", HTTPClient: faketasks.Keys()}
)

type fixture struct {
	*testing.T
	fake    *faketasks.Server
	workers *pushtest.Balancer
	config  cloudtasks.Config
}

func setUp(t *testing.T, auth gcp.PushAuth) fixture {
	f := fixture{T: t, workers: pushtest.NewBalancer(t), fake: faketasks.Start(t)}
	f.config = cloudtasks.Config{
		Queue: "projects/p/locations/l/queues/q", URL: f.workers.URL + "/tasks",
		Auth: auth, Endpoint: f.fake.Addr, Logger: pushtest.Quiet,
	}
	return f
}

func (f fixture) open() subscriber.Queue {
	q := cloudtasks.New(f.config)
	q.SetWait(100 * time.Millisecond)
	f.workers.Add(q)
	f.Cleanup(func() { expect.NoError(f, q.Close()) })
	return q
}

func (f fixture) untilPending(n int) {
	f.Helper()
	subscribertest.Eventually(f, "the other tasks are gone", func() bool { return f.fake.Pending() == n })
}

// produce creates a task as another program would.
func (f fixture) produce(headers map[string]string, body string) {
	conn, err := grpc.NewClient(f.fake.Addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	expect.NoError(f, err)
	defer conn.Close()
	headers["Authorization"] = "Bearer " + token.Token
	request := &cloudtaskspb.HttpRequest{Url: f.workers.URL, Headers: headers, Body: []byte(body)}
	_, err = cloudtaskspb.NewCloudTasksClient(conn).CreateTask(f.Context(), &cloudtaskspb.CreateTaskRequest{
		Parent: f.config.Queue,
		Task:   &cloudtaskspb.Task{MessageType: &cloudtaskspb.Task_HttpRequest{HttpRequest: request}},
	})
	expect.NoError(f, err)
}

func TestQueue(t *testing.T) {
	for name, auth := range map[string]gcp.PushAuth{"Token": token, "OIDC": oidc} {
		t.Run(name, func(t *testing.T) {
			subscribertest.TestQueue(t, func(t *testing.T) func() subscriber.Queue { return setUp(t, auth).open })
		})
	}
}

func TestReleaseSchedulesTheSameMessage(t *testing.T) {
	f := setUp(t, token)
	q := f.open()
	want := subscriber.Message{Headers: map[string]string{"": "\xff", "Job": "a\r\nb", "x-subscriber-id": "mine"}, Body: []byte("body")}
	expect.NoError(t, q.Send(t.Context(), want))
	first := pushtest.Next(t, q)
	first.Body[0] = '!'
	expect.NoError(t, first.Release(t.Context(), 0))

	second := pushtest.Next(t, q)
	if !cmp.Equal(second.Message, want) || second.ID != first.ID || second.Attempt != 2 || first.Created.IsZero() || !second.Created.Equal(first.Created) {
		t.Errorf("%+v came again as %+v", first, second)
	}
	expect.NoError(t, second.Release(t.Context(), 1000*24*time.Hour))
	f.untilPending(1)
	task := f.fake.Tasks()[0]
	if time.Until(task.GetScheduleTime().AsTime()) < 29*24*time.Hour || task.GetRetryConfig().GetMaxAttempts() != -1 {
		t.Errorf("scheduled %v", task)
	}
}

func TestOtherProducers(t *testing.T) {
	for name, fault := range map[string]codes.Code{"may create tasks": codes.OK, "may not": codes.PermissionDenied, "outage": codes.Unavailable} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t, token)
			q := f.open()
			f.produce(map[string]string{"Job": "x", "Cookie": "a=b", "X-Serverless-Authorization": "secret"}, `{"body":"plain"}`)
			f.fake.Fail(fault)
			want := subscriber.Message{Headers: map[string]string{"job": "x"}, Body: []byte(`{"body":"plain"}`)}
			first := pushtest.Next(t, q)
			expect.NoError(t, first.Release(t.Context(), time.Millisecond))
			second := pushtest.Next(t, q)
			if !cmp.Equal(first.Message, want) || !cmp.Equal(second.Message, want) || second.ID != first.ID || second.Attempt != 2 {
				t.Errorf("received %+v, then %+v", first, second)
			}
			expect.NoError(t, second.Ack(t.Context()))
			f.untilPending(0)
		})
	}
}

func TestMalformedPushes(t *testing.T) {
	f := setUp(t, token)
	q := f.open()
	f.produce(map[string]string{"X-Subscriber-Header-Bytes": "-1"}, "data")
	if d := pushtest.Next(t, q); d.Err == nil || string(d.Raw) != "data" {
		t.Errorf("received %+v", d)
	}
	w := httptest.NewRecorder()
	q.(http.Handler).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/?token="+token.Token, nil))
	if w.Code != http.StatusBadRequest {
		t.Errorf("a push with no task name got %d", w.Code)
	}
}

func TestErrors(t *testing.T) {
	f := setUp(t, token)
	q := f.open()
	for code, want := range map[codes.Code]error{
		codes.PermissionDenied:   subscriber.ErrRefused,
		codes.Unauthenticated:    subscriber.ErrRefused,
		codes.NotFound:           subscriber.ErrRefused,
		codes.FailedPrecondition: subscriber.ErrRefused,
		codes.InvalidArgument:    subscriber.ErrRefused,
		codes.ResourceExhausted:  subscriber.ErrThrottled,
	} {
		f.fake.Fail(code)
		if err := q.Send(t.Context(), subscriber.Message{}); !errors.Is(err, want) {
			t.Errorf("Send on %v: %v", code, err)
		}
		if code == codes.PermissionDenied {
			want = nil
		}
		if err := q.(subscriber.Checker).Check(t.Context()); !errors.Is(err, want) {
			t.Errorf("Check on %v: %v", code, err)
		}
	}

	f.fake.Fail(codes.OK)
	short, relative := f, f
	short.config.Queue = "q"
	relative.config.URL = "/tasks"
	for _, f := range []fixture{short, relative} {
		if err := f.open().Send(t.Context(), subscriber.Message{}); !errors.Is(err, subscriber.ErrRefused) {
			t.Errorf("%s to %s: %v", f.config.Queue, f.config.URL, err)
		}
	}
}

func taskPush(ctx context.Context, name string) *http.Request {
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/?token="+token.Token, nil)
	r.Header.Set("X-CloudTasks-TaskName", name)
	return r
}

// Cloud Run gives up after 5 minutes and leaves the request open, while the handler takes 12.
func TestRedeliveriesUseNoAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := cloudtasks.New(cloudtasks.Config{Auth: token, Logger: pushtest.Quiet})
		defer q.Close()
		var calls atomic.Int32
		s := subscriber.New(q, subscriber.WithDiscard(), subscriber.WithLogger(pushtest.Quiet))
		s.HandleFunc("slow", nil, func(ctx context.Context, _ *subscriber.Request) (subscriber.Message, error) {
			calls.Add(1)
			time.Sleep(12 * time.Minute)
			return subscriber.Message{}, ctx.Err()
		}, subscriber.MaxConcurrency(4), subscriber.Timeout(time.Hour))
		ctx, stop := context.WithCancel(t.Context())
		stopped := make(chan error)
		go func() { stopped <- s.Run(ctx) }()

		var newest <-chan int
		for range 3 {
			newest = pushtest.Serve(q, taskPush(t.Context(), "a"))
			time.Sleep(5 * time.Minute)
		}
		expect.Equal(t, "answer to the newest push", <-newest, http.StatusNoContent)
		expect.Equal(t, "calls", calls.Load(), 1)
		stop()
		expect.NoError(t, <-stopped)
	})
}
