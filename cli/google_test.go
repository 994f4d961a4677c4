//go:build unix

package cli_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/subscriber/subscriber/cli"
	"github.com/subscriber/subscriber/gcp/pubsub"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/faketasks"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/internal/testenv/pubsubadmin"
	"github.com/subscriber/subscriber/subscribertest"
)

// The example's recipe, with a fan-out, a retry that outlasts a push, and a step that kills its worker once.
const googleConfig = `
local example = import '%[1]s/examples/process-order/config.jsonnet';
local sh(name, script) = { name: name, command: ['sh', '-c', 'cd "$0"; ' + script, %[2]q], retry: { backoff: '2s' } };
local tasks(path) = { type: 'cloudtasks', queue: 'projects/p/locations/l/queues/q', url: %[3]q + path, endpoint: %[4]q };
local order = example.recipes[0];
example {
  request: tasks('/push'),
  scheduler: tasks('/wake'),
  store: { type: 'firestore', project: 'test-project' },
  dead_letter: { type: 'pubsub', project: 'p', topic: 'dead' },
  http: { listen: %[5]q, token: 'secret-token' },
  recipes: [
    order {
      match: { job: 'order' },
      unrecoverable: null,
      steps: [
        sh('trigger-sub-sequence.items', 'echo \'{"type": "trigger", "key": "sub-sequence.item", "messages": [{}, {}, {}]}\''),
        sh('perform.crash', 'test -e crashed || { touch crashed; kill -9 $PPID; sleep 9; }'),
      ] + [step { dir: %[1]q + '/' + step.dir } for step in order.steps],
    },
    { name: 'item', steps: [sh('perform.reserve', 'test $SIMPLEMQ_ATTEMPT -ge 2')] },  // the crash may take an attempt
  ],
}`

func TestRecipeOnGoogleCloudWithAWorkerForEachPush(t *testing.T) {
	t.Setenv("FIRESTORE_EMULATOR_HOST", testenv.Firestore(t))
	t.Setenv("PUBSUB_EMULATOR_HOST", testenv.PubSub(t))
	dead := deadLetterTopic(t)

	// The front of a platform that scales to zero: each push gets a new process, which is killed once it has answered.
	address := fmt.Sprint("127.0.0.1:", testenv.FreePort(t))
	var turn sync.Mutex
	var workers atomic.Int32
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		turn.Lock()
		defer turn.Unlock()
		worker := exec.Command("simplemq-subscriber", "run", "--log-level", "warn")
		worker.Stderr = t.Output()
		if t.Context().Err() != nil || worker.Start() != nil {
			http.Error(w, "no worker", http.StatusBadGateway)
			return
		}
		defer func() { _, _ = worker.Process.Kill(), worker.Wait() }()
		workers.Add(1)
		for range 1000 {
			if conn, err := net.Dial("tcp", address); err == nil {
				conn.Close()
				break
			}
			time.Sleep(10 * time.Millisecond)
		}
		httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address}).ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)

	root, err := filepath.Abs("..")
	expect.NoError(t, err)
	dir := t.TempDir()
	t.Setenv("SIMPLEMQ_SUBSCRIBER_CONFIG", writeFile(t, filepath.Join(dir, "config.jsonnet"),
		fmt.Sprintf(googleConfig, root, dir, front.URL, faketasks.Start(t).Addr, address)))
	command := func(args ...string) string {
		var stdout strings.Builder
		expect.Equal(t, fmt.Sprint("exit code of ", args), cli.App{Stdout: &stdout, Stderr: t.Output()}.Run(t.Context(), args...), 0)
		return stdout.String()
	}

	command("send", "-H", "job=order", "-H", "idempotency-key=declined", `{"id": 2, "card": "expired"}`)
	expect.Contains(t, command("start", "process-order", "--wait", "--timeout", "3m", `{"id": 1}`), `"sub-sequence.item.processed","id":3`, `"state":"processed"`)
	letter := subscribertest.Next(t, dead)
	expect.Equal(t, "dead letter", letter.Headers["x-dead-id"], "declined")
	expect.Contains(t, letter.Headers["x-dead-cause"], "the card has expired")
	expect.Between(t, "workers", workers.Load(), 4, 100)
}

func deadLetterTopic(t *testing.T) *pubsub.Queue {
	topics, subscriptions := pubsubadmin.Clients(t)
	topic, err := topics.CreateTopic(t.Context(), &pubsubpb.Topic{Name: "projects/p/topics/dead"})
	expect.NoError(t, err)
	_, err = subscriptions.CreateSubscription(t.Context(), &pubsubpb.Subscription{Name: "projects/p/subscriptions/dead", Topic: topic.GetName()})
	expect.NoError(t, err)
	q := pubsub.New(pubsub.Config{Project: "p", Subscription: "dead"})
	t.Cleanup(func() { expect.NoError(t, q.Close()) })
	return q
}
