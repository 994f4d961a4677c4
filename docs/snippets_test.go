package docs

// These are the manual's Go snippets, which must compile. They name real services, so only the one that is a test runs.

import (
	"context"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"testing"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/cli"
	"github.com/subscriber/subscriber/cli/slim"
	"github.com/subscriber/subscriber/cli/withotlp"
	"github.com/subscriber/subscriber/cli/withpostgres"
	"github.com/subscriber/subscriber/gcp"
	"github.com/subscriber/subscriber/gcp/cloudtasks"
	"github.com/subscriber/subscriber/gcp/firestore"
	"github.com/subscriber/subscriber/gcp/pubsub"
	"github.com/subscriber/subscriber/ops"
	"github.com/subscriber/subscriber/postgres"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/simplemq"
	"github.com/subscriber/subscriber/sqlite"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

type order struct{ Price, Quantity int }

type step = func(context.Context, *recipe.Run[order]) error

func total(_ context.Context, _ *subscriber.Request, o order) (int, error) {
	return o.Price * o.Quantity, nil
}

func TestTotal(t *testing.T) {
	response, err := subscribertest.Handle(t, subscriber.JSON(total), subscriber.Message{Body: []byte(`{"price": 3, "quantity": 2}`)})
	if err != nil || string(response.Body) != "6" {
		t.Errorf("got %s, %v", response.Body, err)
	}
}

func _(requestKey, responseKey string) error {
	s := subscriber.New(simplemq.New("requests", requestKey),
		subscriber.WithResponseQueue(simplemq.New("responses", responseKey)),
		subscriber.WithStore(sqlite.New("state.db")))

	s.Handle("total", subscriber.Match{"job": "total"}, subscriber.JSON(total), subscriber.Respond(), subscriber.MaxConcurrency(8))
	s.Handle("deploy", subscriber.Match{"job": "deploy"}, &subscriber.Exec{Command: []string{"./deploy.sh"}},
		subscriber.Blocking(), subscriber.Timeout(10*time.Minute), subscriber.Retries(subscriber.Retry{MaxAttempts: 3}))

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return s.Run(ctx)
}

func _(ctx context.Context, requests, responses subscriber.Queue, body []byte) (subscriber.Message, error) {
	client := subscriber.NewClient(requests, subscriber.WithResponseQueue(responses))
	response, err := client.Call(ctx, subscriber.Message{Headers: map[string]string{"job": "total"}, Body: body})
	return response, err
}

func _(processOrder *recipe.Recipe) {
	cli.App{
		Recipes: []*recipe.Recipe{processOrder},
		Handlers: func(s *subscriber.Subscriber, e *recipe.Engine) {
			s.Handle("total", subscriber.Match{"job": "total"}, subscriber.JSON(total), subscriber.Respond())
			e.Subscribe(s, "process-order", subscriber.Match{"job": "order"}, subscriber.Respond())
		},
	}.Main()
}

func _(processOrder *recipe.Recipe) {
	slim.App{Recipes: []*recipe.Recipe{processOrder}}.Main(withpostgres.BackEnd(), withotlp.BackEnd())
}

func _(ctx context.Context, getOrder, createInvoice step, reserveItem *recipe.Recipe, itemsOf func(context.Context, *recipe.Run[order]) ([]order, error)) error {
	processOrder := recipe.New("process-order",
		recipe.Step("get.order", getOrder),
		recipe.Each("trigger-sub-sequence.items", reserveItem, itemsOf),
		recipe.Step("perform.create-invoice", createInvoice).On("invoices"),
		recipe.Command("perform.notify", &subscriber.Exec{Command: []string{"./notify.sh"}}),
	)

	engine := recipe.NewEngine(sqlite.New("state.db"))
	engine.Queue("invoices", recipe.Limit{Concurrency: 2, Rate: 10})
	engine.Add(processOrder)
	return engine.Run(ctx)
}

func _(mux *http.ServeMux, requests subscriber.Queue, db store.Store, token string) error {
	reader, metrics, err := ops.NewMetrics()
	if err != nil {
		return err
	}
	meters := subscriber.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))
	s, engine := subscriber.New(requests, subscriber.WithStore(db), meters), recipe.NewEngine(db, meters)
	mux.Handle("/admin/", http.StripPrefix("/admin", ops.Handler(ops.Config{
		Subscriber: s, Engine: engine, Metrics: metrics, Token: token,
		DeadLetters: subscriber.DeadLetters{Store: db, Requests: requests},
	})))
	return nil
}

func _(mux *http.ServeMux) {
	q := cloudtasks.New(cloudtasks.Config{
		Queue: "projects/shop/locations/europe-west1/queues/orders",
		URL:   "https://worker.example/tasks",
		Auth:  gcp.PushAuth{ServiceAccount: "push@shop.iam.gserviceaccount.com"},
	})
	mux.Handle("/tasks", q) // close the queue before shutting the server down
}

func _(ctx context.Context, mux *http.ServeMux, config cloudtasks.Config, workOnDueRuns func(context.Context) error) error {
	alarm := cloudtasks.NewAlarm(config)
	mux.Handle("/wake", alarm.Handler(workOnDueRuns))
	err := alarm.Schedule(ctx, time.Hour)
	return err
}

func _(mux *http.ServeMux) *pubsub.Queue {
	pulled := pubsub.New(pubsub.Config{Project: "shop", Topic: "orders", Subscription: "orders-worker"})

	pushed := pubsub.New(pubsub.Config{Project: "shop", Subscription: "orders-worker", Push: &gcp.PushAuth{
		Audience:       "https://worker.example/push",
		ServiceAccount: "push@shop.iam.gserviceaccount.com",
	}})
	mux.Handle("/push", pushed) // close the queue before shutting the server down
	return pulled
}

func _() {
	st := postgres.New("postgres://worker:password@db.example.com/jobs?sslmode=verify-full")
	defer st.Close()
}

func _() {
	st := firestore.New("my-project") // also WithDatabase, WithCollection, WithClientOptions
	defer st.Close()
}
