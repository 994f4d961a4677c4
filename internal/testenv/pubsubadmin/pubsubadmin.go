// Package pubsubadmin lets tests manage a Pub/Sub emulator. It is apart from
// testenv, so that the modules which use that need none of Google's clients.
package pubsubadmin

import (
	"os"
	"testing"

	api "cloud.google.com/go/pubsub/v2/apiv1"

	"github.com/subscriber/subscriber/internal/expect"
)

// Clients connects to the emulator at PUBSUB_EMULATOR_HOST until the test ends.
func Clients(tb testing.TB) (*api.TopicAdminClient, *api.SubscriptionAdminClient) {
	tb.Helper()
	if os.Getenv("PUBSUB_EMULATOR_HOST") == "" {
		tb.Fatal("PUBSUB_EMULATOR_HOST is not set, so the clients would call Google")
	}
	topics, err := api.NewTopicAdminClient(tb.Context())
	expect.NoError(tb, err)
	tb.Cleanup(func() { _ = topics.Close() })
	subscriptions, err := api.NewSubscriptionAdminClient(tb.Context())
	expect.NoError(tb, err)
	tb.Cleanup(func() { _ = subscriptions.Close() })
	return topics, subscriptions
}
