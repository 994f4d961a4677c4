package pubsub_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	api "cloud.google.com/go/pubsub/v2/apiv1"
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/gcp"
	"github.com/subscriber/subscriber/gcp/internal/pushtest"
	"github.com/subscriber/subscriber/gcp/pubsub"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/internal/testenv/pubsubadmin"
	"github.com/subscriber/subscriber/subscribertest"
)

const lease = 3 * time.Second

// An emulator is used as other programs would use Pub/Sub.
type emulator struct {
	topics        *api.TopicAdminClient
	subscriptions *api.SubscriptionAdminClient
}

func TestEmulator(t *testing.T) {
	t.Setenv("PUBSUB_EMULATOR_HOST", testenv.PubSub(t))
	topics, subscriptions := pubsubadmin.Clients(t)
	e := emulator{topics, subscriptions}

	t.Run("Pull", func(t *testing.T) { subscribertest.TestQueue(t, e.pulled) })
	t.Run("Push", func(t *testing.T) { subscribertest.TestQueue(t, e.pushed) })
	t.Run("PullAnyMessage", func(t *testing.T) { anyMessage(t, e.pulled(t)()) })
	t.Run("PushAnyMessage", func(t *testing.T) { anyMessage(t, e.pushed(t)()) })
	t.Run("OtherPrograms", e.otherPrograms)
	t.Run("SendAll", e.sendAll)
	t.Run("Counts", func(t *testing.T) {
		t.Run("HeldWhileBusy", e.heldWhileBusy)
		t.Run("GivenBackAtShutdown", e.givenBackAtShutdown)
		t.Run("LongDelay", e.longDelay)
	})
	t.Run("Missing", e.missing)
}

func (e emulator) create(t *testing.T, ackDeadline time.Duration, endpoint string) pubsub.Config {
	name := "q" + rand.Text()
	c := pubsub.Config{Project: "p", Topic: name, Subscription: "projects/p/subscriptions/" + name, Logger: pushtest.Quiet}
	topic, err := e.topics.CreateTopic(t.Context(), &pubsubpb.Topic{Name: "projects/p/topics/" + name})
	expect.NoError(t, err)
	_, err = e.subscriptions.CreateSubscription(t.Context(), &pubsubpb.Subscription{
		Name:               c.Subscription,
		Topic:              topic.GetName(),
		AckDeadlineSeconds: int32(ackDeadline.Seconds()),
		PushConfig:         &pubsubpb.PushConfig{PushEndpoint: endpoint},
	})
	expect.NoError(t, err)
	t.Cleanup(func() { // which ends its pushes
		expect.NoError(t, e.subscriptions.DeleteSubscription(context.Background(), &pubsubpb.DeleteSubscriptionRequest{Subscription: c.Subscription}))
	})
	return c
}

func open(t *testing.T, c pubsub.Config) *pubsub.Queue {
	q := pubsub.New(c).Hurry(lease, 300*time.Millisecond)
	t.Cleanup(func() { expect.NoError(t, q.Close()) })
	return q
}

func (e emulator) pulled(t *testing.T) func() subscriber.Queue {
	c := e.create(t, lease, "")
	return func() subscriber.Queue { return open(t, c) }
}

func (e emulator) pushed(t *testing.T) func() subscriber.Queue {
	balancer := pushtest.NewBalancer(t)
	c := e.create(t, 10*time.Second, balancer.URL+"/?token=secret")
	c.Push = &gcp.PushAuth{Token: "secret"}
	return func() subscriber.Queue {
		q := open(t, c)
		balancer.Add(q)
		return q
	}
}

func many(n int) map[string]string {
	headers := map[string]string{}
	for i := range n {
		headers[fmt.Sprint("h", i)] = fmt.Sprint(i)
	}
	return headers
}

var misfits = map[string]string{
	"": "no key", "GOOGle": "reserved", strings.Repeat("k", 257): "long key", "long": strings.Repeat("é", 513),
	"\xff": "bytes", "bytes": "\xfe;&=%+ ", "x-subscriber-header-bytes": "7", "job": "fits",
}

func anyMessage(t *testing.T, q subscriber.Queue) {
	for name, m := range map[string]subscriber.Message{
		"empty":   {},
		"misfits": {Headers: misfits, Body: []byte("a=b")},
		"many":    {Headers: many(150)},
		"largest": {Body: make([]byte, q.Info().MaxSize-200)},
	} {
		expect.NoError(t, q.Send(t.Context(), m))
		d := pushtest.Next(t, q)
		expect.NoError(t, d.Ack(t.Context()))
		if diff := cmp.Diff(m.Headers, d.Headers, cmpopts.EquateEmpty()); diff != "" || string(d.Body) != string(m.Body) {
			t.Errorf("%s: body %.50q, error %v, headers:\n%s", name, d.Body, d.Err, diff)
		}
		if time.Since(d.Created).Abs() > time.Hour {
			t.Errorf("%s: created at %v", name, d.Created)
		}
	}
}

func (e emulator) otherPrograms(t *testing.T) {
	c := e.create(t, time.Minute, "")
	q := open(t, c)
	for _, test := range []struct {
		headers    map[string]string
		attributes int
		plain      bool
	}{{many(100), 100, true}, {many(101), 100, false}, {misfits, 2, false}} {
		expect.NoError(t, q.Send(t.Context(), subscriber.Message{Headers: test.headers, Body: []byte("body")}))
		response, err := e.subscriptions.Pull(t.Context(), &pubsubpb.PullRequest{Subscription: c.Subscription, MaxMessages: 1})
		expect.NoError(t, err)
		m := response.GetReceivedMessages()[0].GetMessage()
		if len(m.GetAttributes()) != test.attributes || (string(m.GetData()) == "body") != test.plain {
			t.Errorf("%d headers were published as %d attributes and %.50q", len(test.headers), len(m.GetAttributes()), m.GetData())
		}
	}

	publish := func(key, value string) *subscriber.Delivery {
		m := &pubsubpb.PubsubMessage{Data: []byte("data"), Attributes: map[string]string{key: value}}
		_, err := e.topics.Publish(t.Context(), &pubsubpb.PublishRequest{Topic: "projects/p/topics/" + c.Topic, Messages: []*pubsubpb.PubsubMessage{m}})
		expect.NoError(t, err)
		return pushtest.Next(t, q)
	}
	if d := publish("job", "x"); d.Err != nil || string(d.Body) != "data" || d.Headers["job"] != "x" {
		t.Errorf("a plain message arrived as %+v", d)
	}
	if d := publish("x-subscriber-header-bytes", "5"); d.Err == nil || string(d.Raw) != "data" {
		t.Errorf("a broken message arrived as %+v", d)
	}
}

// counting returns a queue whose subscription counts deliveries, as one with a dead-letter policy does.
func (e emulator) counting(t *testing.T) (pubsub.Config, *pubsub.Queue) {
	c := e.create(t, lease, "")
	c.Subscription += "-counted"
	dead := e.create(t, lease, "")
	_, err := e.subscriptions.CreateSubscription(t.Context(), &pubsubpb.Subscription{
		Name:               c.Subscription,
		Topic:              "projects/p/topics/" + c.Topic,
		AckDeadlineSeconds: int32(lease.Seconds()),
		DeadLetterPolicy:   &pubsubpb.DeadLetterPolicy{DeadLetterTopic: "projects/p/topics/" + dead.Topic, MaxDeliveryAttempts: 5},
	})
	expect.NoError(t, err)
	return c, open(t, c)
}

// pullInVain leaves a pull under way that no Receive waits for.
func pullInVain(t *testing.T, q *pubsub.Queue) {
	expect.NoError(t, q.Check(t.Context()))
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if got, err := q.Receive(ctx, 1); len(got) > 0 || err != nil {
		t.Fatalf("received %v, %v", got, err)
	}
}

func (e emulator) heldWhileBusy(t *testing.T) {
	t.Parallel()
	_, q := e.counting(t)
	pullInVain(t, q)
	expect.NoError(t, q.Send(t.Context(), subscriber.Message{Body: []byte("late")}))
	time.Sleep(2 * lease)
	expect.Equal(t, "deliveries counted", pushtest.Next(t, q).Attempt, 1)
}

func (e emulator) givenBackAtShutdown(t *testing.T) {
	t.Parallel()
	c, stopped := e.counting(t)
	pullInVain(t, stopped)
	expect.NoError(t, stopped.Send(t.Context(), subscriber.Message{Body: []byte("late")}))
	time.Sleep(lease / 3)
	stopped.StopPrefetch()
	expect.Equal(t, "body", string(pushtest.Next(t, open(t, c)).Body), "late")
}

func (e emulator) longDelay(t *testing.T) {
	t.Parallel()
	const delay = 2 * lease // twice the longest ack deadline, as Hurry sets that
	_, q := e.counting(t)
	expect.NoError(t, q.Send(t.Context(), subscriber.Message{Body: []byte("retried")}))
	first, start := pushtest.Next(t, q), time.Now()
	expect.NoError(t, first.Release(t.Context(), delay))
	expect.Equal(t, "deliveries counted", pushtest.Next(t, q).Attempt, 2)
	expect.Equal(t, "early", time.Since(start) < delay, false)
}

func (e emulator) sendAll(t *testing.T) {
	q := open(t, e.create(t, time.Minute, ""))
	messages := make([]subscriber.Message, 1500)
	for i := range messages {
		messages[i].Headers = map[string]string{"n": fmt.Sprint(i)}
	}
	messages[0].Body = make([]byte, q.Info().MaxSize+1)
	messages[1].Body = make([]byte, q.Info().MaxSize*2/3)
	messages[2].Body = messages[1].Body
	errs := q.SendAll(t.Context(), messages)
	expect.Is(t, errs[0], subscriber.ErrTooLarge)
	expect.NoError(t, errors.Join(errs[1:]...))
	arrived := map[string]bool{}
	subscribertest.Eventually(t, "the others have arrived", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		got, err := q.Receive(ctx, 1000)
		expect.NoError(t, err)
		for _, d := range got {
			arrived[d.Headers["n"]] = true
		}
		return len(arrived) == len(messages)-1
	})
}

func (emulator) missing(t *testing.T) {
	for want, c := range map[string]pubsub.Config{
		"NotFound":        {Project: "p", Topic: "absent", Subscription: "absent"},
		"is set":          {Project: "p"},
		"needs a project": {Topic: "short", Subscription: "short"},
		"is not the name": {Project: "p", Topic: "projects/p/subscriptions/abc", Subscription: "a b"},
	} {
		q := open(t, c)
		_, received := q.Receive(t.Context(), 1)
		for _, err := range []error{received, q.Send(t.Context(), subscriber.Message{}), q.Check(t.Context())} {
			if !errors.Is(err, subscriber.ErrRefused) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want a refusal with %q", err, want)
			}
		}
	}
}

func TestOutage(t *testing.T) {
	t.Setenv("PUBSUB_EMULATOR_HOST", fmt.Sprint("127.0.0.1:", testenv.FreePort(t)))
	q := open(t, pubsub.Config{Project: "p", Topic: "topic", Subscription: "subscription"})
	_, received := q.Receive(t.Context(), 1)
	for _, err := range []error{received, q.Send(t.Context(), subscriber.Message{})} {
		if status.Code(err) != codes.Unavailable || errors.Is(err, subscriber.ErrRefused) {
			t.Errorf("got %v, want an outage", err)
		}
	}
}
