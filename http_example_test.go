package subscriber_test

import (
	"os"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/subscribertest"
)

func ExampleHTTP() {
	s, token := subscriber.New(subscribertest.NewQueue("requests")), os.Getenv("TOKEN")

	refunds := &subscriber.HTTP{URL: "http://127.0.0.1:3000/refunds", Headers: map[string]string{"Authorization": "Bearer " + token}}
	s.Handle("refund", subscriber.Match{"job": "refund"}, refunds, subscriber.MaxConcurrency(16))
}
