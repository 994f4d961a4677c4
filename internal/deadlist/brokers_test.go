package deadlist_test

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/gcp/pubsub"
	"github.com/subscriber/subscriber/internal/deadlist"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/internal/testenv/pubsubadmin"
	"github.com/subscriber/subscriber/rabbitmq"
	"github.com/subscriber/subscriber/sqlite"
	"github.com/subscriber/subscriber/subscribertest"
)

func TestBulkResendToRabbitMQ(t *testing.T) {
	url := testenv.RabbitMQ(t).URL
	connect := func() subscriber.Queue { return rabbitmq.New(url, "requests") }
	want, got := resendThrough(t, connect, connect, "rabbitmq.correlation_id")
	expect.Equal(t, "received", got, want)
}

func TestBulkResendToPubSub(t *testing.T) {
	t.Setenv("PUBSUB_EMULATOR_HOST", testenv.PubSub(t))
	topics, subscriptions := pubsubadmin.Clients(t)
	topic, err := topics.CreateTopic(t.Context(), &pubsubpb.Topic{Name: "projects/p/topics/requests"})
	expect.NoError(t, err)
	connect := func(subscription string) subscriber.Queue {
		return pubsub.New(pubsub.Config{Project: "p", Topic: "requests", Subscription: subscription})
	}
	subscribe := func(name string) subscriber.Queue {
		_, err := subscriptions.CreateSubscription(t.Context(), &pubsubpb.Subscription{Name: "projects/p/subscriptions/" + name, Topic: topic.Name, AckDeadlineSeconds: 600})
		expect.NoError(t, err)
		return connect(name)
	}
	expect.NoError(t, subscribe("requests").Close())

	// The emulator goes on serving the pulls of a subscriber that has stopped, so the test listens on a subscription of its own.
	want, got := resendThrough(t, func() subscriber.Queue { return connect("requests") }, func() subscriber.Queue { return subscribe("audit") }, "trace")
	slices.Sort(got) // Pub/Sub promises no order
	slices.Sort(want)
	expect.Equal(t, "received", got, want)
}

// resendThrough has a subscriber make dead letters, and two operators resend
// them at once. It returns the bodies from the oldest letter on, and as they came again.
func resendThrough(t *testing.T, connect, listen func() subscriber.Queue, binaryHeader string) (dead, received []string) {
	const n, binary = 300, "\xff\x00id"
	open := func() subscriber.Queue {
		q := connect()
		t.Cleanup(func() { expect.NoError(t, q.Close()) })
		return q
	}
	db, q := sqlite.New(filepath.Join(t.TempDir(), "state.db")), connect()
	defer db.Close()
	messages := make([]subscriber.Message, n)
	for i := range messages {
		messages[i] = subscriber.Message{Headers: map[string]string{binaryHeader: binary}, Body: fmt.Append(nil, "order-", i)}
	}
	for _, err := range subscriber.NewClient(q, quiet).SendAll(t.Context(), messages) {
		expect.NoError(t, err)
	}
	s := subscriber.New(q, subscriber.WithStore(db), quiet)
	s.HandleFunc("refuse", subscriber.Match{}, func(context.Context, *subscriber.Request) (subscriber.Message, error) {
		return subscriber.Message{}, subscriber.ErrRejected
	})
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error, 1)
	go func() { stopped <- s.Run(ctx) }()
	subscribertest.Eventually(t, "all are dead", func() bool {
		count, err := listOf(db, q).Letters.Count(ctx)
		return count == n && err == nil
	})
	stop()
	expect.NoError(t, <-stopped)
	expect.NoError(t, q.Close())
	for _, e := range slices.Backward(entries(t, listOf(db, q), all)) {
		dead = append(dead, *e.Body)
	}

	receiver := listen()
	defer receiver.Close()
	var operators sync.WaitGroup
	for range 2 {
		l := listOf(db, open())
		operators.Go(func() { doAll(t, l, deadlist.Resend, all) })
	}
	operators.Wait()
	expect.Equal(t, "letters left", len(entries(t, listOf(db, q), all)), 0)

	// After the last that is due, a moment is given to any that was sent twice.
	for wait := time.Minute; ; {
		ctx, cancel := context.WithTimeout(t.Context(), wait)
		deliveries, err := receiver.Receive(ctx, n)
		cancel()
		if len(deliveries) == 0 {
			return dead, received
		}
		expect.NoError(t, err)
		for _, d := range deliveries {
			received = append(received, string(d.Body))
			expect.Equal(t, "binary header", d.Headers[binaryHeader], binary)
			expect.NoError(t, d.Ack(t.Context()))
		}
		if len(received) >= n {
			wait = time.Second
		}
	}
}
