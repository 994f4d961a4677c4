package speed

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	api "cloud.google.com/go/pubsub/v2/apiv1"
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/gcp"
	"github.com/subscriber/subscriber/gcp/cloudtasks"
	"github.com/subscriber/subscriber/gcp/pubsub"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/faketasks"
	"github.com/subscriber/subscriber/internal/testenv"
)

func emulatedPubSub(b *testing.B) connect {
	b.Setenv("PUBSUB_EMULATOR_HOST", testenv.PubSub(b))
	topics, err := api.NewTopicAdminClient(b.Context())
	expect.NoError(b, err)
	subscriptions, err := api.NewSubscriptionAdminClient(b.Context())
	expect.NoError(b, err)
	closing(b, topics)
	closing(b, subscriptions)
	return func(name string) subscriber.Queue {
		c := pubsub.Config{Topic: "projects/p/topics/t" + name, Subscription: "projects/p/subscriptions/s" + name}
		_, err := topics.CreateTopic(b.Context(), &pubsubpb.Topic{Name: c.Topic})
		expect.Equal(b, "error", err, nil)
		_, err = subscriptions.CreateSubscription(b.Context(), &pubsubpb.Subscription{Name: c.Subscription, Topic: c.Topic})
		expect.Equal(b, "error", err, nil)
		return pubsub.New(c)
	}
}

func fakeCloudTasks(b *testing.B) connect {
	mux := http.NewServeMux()
	worker := httptest.NewServer(mux)
	b.Cleanup(worker.Close)
	service := faketasks.Start(b)
	return func(name string) subscriber.Queue {
		q := cloudtasks.New(cloudtasks.Config{
			Queue: "projects/p/locations/l/queues/" + name, URL: worker.URL + "/" + name, Endpoint: service.Addr,
			Auth: gcp.PushAuth{Token: "token"}, Logger: slog.New(slog.DiscardHandler),
		})
		if strings.HasPrefix(name, "responses") { // or they would pile up as open pushes
			mux.HandleFunc("/"+name, func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
		} else {
			mux.Handle("/"+name, q)
		}
		return q
	}
}
