package docs

import (
	"context"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/store"
)

func _(events, chores subscriber.Queue, db store.Store, refund, deploy subscriber.Handler, isRefund subscriber.MatchFunc) {
	s := subscriber.New(events, subscriber.WithRequestQueue(chores), subscriber.WithStore(db))

	changed := subscriber.MatchPattern{"rabbitmq.routing_key": "orders.*.changed"}
	s.Handle("refund", subscriber.MatchAll(changed, isRefund), refund)

	hostOf := func(m subscriber.Message) (string, error) { return m.Header("host"), nil }
	s.Handle("deploy", subscriber.Match{"job": "deploy"}, deploy,
		subscriber.From("chores"), subscriber.Key(hostOf), subscriber.MaxConcurrency(8))
}

func _(ctx context.Context, s *subscriber.Subscriber) error {
	err := s.Reload(ctx, func(next *subscriber.Subscriber) {
		next.Handle("total", subscriber.Match{"job": "total"}, subscriber.JSON(total), subscriber.MaxConcurrency(16))
	})
	return err
}

func _(ctx context.Context, client *subscriber.Client, reminder subscriber.Message) error {
	err := client.Send(ctx, reminder, subscriber.Delay(time.Hour), subscriber.DedupID("remind-4711"))
	return err
}
