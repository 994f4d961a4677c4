// Package withgoogle gives a slim.App the queue types pubsub and cloudtasks, the store type firestore, and the scheduler.
package withgoogle

import (
	"cmp"
	"strings"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/cli/internal/backend"
	"github.com/subscriber/subscriber/cli/slim"
	"github.com/subscriber/subscriber/gcp"
	"github.com/subscriber/subscriber/gcp/cloudtasks"
	"github.com/subscriber/subscriber/gcp/firestore"
	"github.com/subscriber/subscriber/gcp/pubsub"
	"github.com/subscriber/subscriber/internal/config"
	"github.com/subscriber/subscriber/internal/strict"
	"github.com/subscriber/subscriber/store"
)

// BackEnd returns the value to pass to [slim.App.Main].
func BackEnd() slim.BackEnd {
	return slim.BackEnd{
		Queues: map[string]backend.QueueType{
			"pubsub":     {Check: checkPubSub, Place: project, Open: openPubSub},
			"cloudtasks": {Check: checkTasks, Open: openTasks},
		},
		Stores: map[string]func(config.Store) store.Store{"firestore": openStore},
		Alarm:  func(q backend.Queue) backend.Alarm { return cloudtasks.NewAlarm(tasksConfig(q)) },
	}
}

func openStore(c config.Store) store.Store {
	return firestore.New(c.Project, firestore.WithDatabase(c.Database), firestore.WithCollection(c.Collection))
}

func project(q backend.Queue) string { return q.Config.Project }

func checkPubSub(f *strict.Faults, q backend.Queue) {
	c := q.Config
	f.Require(c.At.Key("topic"), c.Topic != "" || q.Role == backend.Request && c.Subscription != "")
	short := func(name string) bool { return name != "" && !strings.HasPrefix(name, "projects/") }
	f.Require(c.At.Key("project"), c.Project != "" || !short(c.Topic) && !short(c.Subscription))
	if c.Push != nil && c.Push.ServiceAccount != "" {
		f.Require(c.At.Key("push.audience"), c.Push.Audience != "")
	}
}

func openPubSub(q backend.Queue) (subscriber.Queue, error) {
	c := q.Config
	settings := pubsub.Config{Project: c.Project, Topic: c.Topic, Subscription: c.Subscription, Logger: q.Log}
	if c.Push != nil {
		settings.Push = new(pushAuth(q))
	}
	return pubsub.New(settings), nil
}

func checkTasks(f *strict.Faults, q backend.Queue) {
	c := q.Config
	backend.CheckURL(f, c.At.Key("url"), c.URL, "http", "https")
	f.Check(c.At.Key("queue"), cloudtasks.CheckName(c.Queue))
}

func openTasks(q backend.Queue) (subscriber.Queue, error) { return cloudtasks.New(tasksConfig(q)), nil }

func tasksConfig(q backend.Queue) cloudtasks.Config {
	c := q.Config
	return cloudtasks.Config{Queue: c.Queue, URL: c.URL, Auth: pushAuth(q), Endpoint: c.Endpoint, Logger: q.Log}
}

func pushAuth(q backend.Queue) gcp.PushAuth {
	push := cmp.Or(q.Config.Push, &config.Push{})
	return gcp.PushAuth{Audience: push.Audience, ServiceAccount: push.ServiceAccount, Token: q.Token}
}
