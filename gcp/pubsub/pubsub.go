// Package pubsub is a queue on Google Cloud Pub/Sub: it publishes to a topic,
// and pulls from a subscription or takes its pushes.
package pubsub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"regexp"
	"strings"
	"time"

	api "cloud.google.com/go/pubsub/v2/apiv1"
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/api/option"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/gcp"
	"github.com/subscriber/subscriber/gcp/internal/push"
	"github.com/subscriber/subscriber/gcp/internal/rpc"
	"github.com/subscriber/subscriber/queue"
)

const (
	maxPublish = 10_000_000
	// A push has the data in base64, and attributes that JSON can make six times as long.
	maxPush = maxPublish*4/3 + 1<<20
)

// Config describes a [Queue].
type Config struct {
	// Project completes short names. Full names, projects/…, need none.
	Project string
	// Topic is where Send publishes.
	Topic string
	// Subscription is where Receive pulls from. It is not needed with Push.
	Subscription string
	// Push, if not nil, makes Receive return what is pushed to [Queue.ServeHTTP].
	Push *gcp.PushAuth
	// ClientOptions go to Google's client, which also obeys PUBSUB_EMULATOR_HOST.
	ClientOptions []option.ClientOption
	// Logger is told of refused pushes. The default is [slog.Default].
	Logger *slog.Logger
}

// A Queue is a [subscriber.Queue] on a topic and a subscription that already exist.
type Queue struct {
	topic     resource
	name      string
	publisher rpc.Lazy[*api.TopicAdminClient]
	puller    *puller
	bridge    *push.Bridge // nil without Config.Push
}

var (
	_ queue.BatchSender = (*Queue)(nil)
	_ queue.Prefetcher  = (*Queue)(nil)
)

// New returns a queue. It makes no connection and looks for no credentials.
func New(c Config) *Queue {
	subscription := resolve(c.Project, "subscription", c.Subscription)
	q := &Queue{
		topic:     resolve(c.Project, "topic", c.Topic),
		publisher: rpc.Lazy[*api.TopicAdminClient]{Open: api.NewTopicAdminClient, Options: c.ClientOptions},
		puller:    newPuller(subscription, c.ClientOptions),
	}
	// Message IDs are unique within a topic only, so the name says the project too.
	q.name = cmp.Or(subscription.name, q.topic.name, "push")
	if c.Push != nil {
		q.bridge = push.NewBridge(push.NewGate(q.name, *c.Push, maxPush, c.Logger), maxAckDeadline, decodePush)
	}
	return q
}

// A resource is the full name of a topic or subscription, and why it cannot be used.
type resource struct {
	name string
	err  error
}

var fullName = regexp.MustCompile(`^projects/[^/\s]+/(topic|subscription)s/[A-Za-z][\w.~+%-]{2,254}$`)

func resolve(project, kind, name string) resource {
	if name == "" {
		return resource{err: fmt.Errorf("%w: no Pub/Sub %s is set", subscriber.ErrRefused, kind)}
	}
	if !strings.HasPrefix(name, "projects/") {
		if project == "" {
			return resource{name, fmt.Errorf("%w: the Pub/Sub %s %q needs a project", subscriber.ErrRefused, kind, name)}
		}
		name = "projects/" + project + "/" + kind + "s/" + name
	}
	if match := fullName.FindStringSubmatch(name); match == nil || match[1] != kind {
		return resource{name, fmt.Errorf("%w: %q is not the name of a Pub/Sub %s", subscriber.ErrRefused, name, kind)}
	}
	return resource{name: name}
}

// Info describes the queue. It does not claim Delays, since Pub/Sub counts each
// release as a delivery, and a subscriber can hold the message itself.
func (q *Queue) Info() subscriber.QueueInfo {
	return subscriber.QueueInfo{System: "gcp_pubsub", Name: q.name, MaxSize: maxPublish, CountsReturns: true, Unordered: true}
}

func (q *Queue) client() (*api.TopicAdminClient, error) {
	if q.topic.err != nil {
		return nil, q.topic.err
	}
	return q.publisher.Get()
}

// Check asks Pub/Sub whether the topic exists.
func (q *Queue) Check(ctx context.Context) error {
	client, err := q.client()
	if err != nil {
		return err
	}
	_, err = client.GetTopic(ctx, &pubsubpb.GetTopicRequest{Topic: q.topic.name}, rpc.Once)
	return rpc.Exists(q.topic.name, err)
}

// Receive waits for messages from the subscription.
func (q *Queue) Receive(ctx context.Context, limit int) ([]*subscriber.Delivery, error) {
	if q.bridge != nil {
		return q.bridge.Receive(ctx, limit)
	}
	return q.puller.receive(ctx, limit)
}

// Prefetch does nothing, since a pull asks for no more than Receive does.
func (q *Queue) Prefetch(int, time.Duration) {}

// StopPrefetch gives back the messages that were pulled and not received.
// A Subscriber calls it at the end of a shutdown.
func (q *Queue) StopPrefetch() { q.puller.stopPulling() }

// ServeHTTP takes a push, and answers when its message is settled. Close the
// queue before shutting the server down, which waits for open pushes.
func (q *Queue) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if q.bridge == nil {
		http.Error(w, "this queue takes no pushes", http.StatusNotFound)
		return
	}
	q.bridge.ServeHTTP(w, r)
}

// Close refuses open pushes and closes the connections.
func (q *Queue) Close() error {
	if q.bridge != nil {
		q.bridge.Close()
	}
	return errors.Join(q.puller.close(), q.publisher.Close())
}
