package speed

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/gcp/firestore"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/postgres"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
)

type run = recipe.Run[struct{ Children int }]

func steps(name string, n int) *recipe.Recipe {
	specs := make([]*recipe.StepSpec, n)
	for i := range specs {
		specs[i] = recipe.Step(fmt.Sprint("perform.step-", i), func(_ context.Context, r *run) error {
			r.Append(i)
			return nil
		})
	}
	return recipe.New(name, specs...)
}

func running(b *testing.B, run func(context.Context) error) {
	var wg sync.WaitGroup
	wg.Go(func() { expect.Equal(b, "end of Run", run(b.Context()), nil) })
	b.Cleanup(wg.Wait)
}

func engine(b *testing.B, s store.Store, opts ...subscriber.Option) *recipe.Engine {
	e := recipe.NewEngine(s, append(opts, quiet)...)
	e.Add(steps("2", 2), steps("200", 200), recipe.New("command", recipe.Command("a", &subscriber.Exec{Command: []string{"true"}})),
		recipe.New("parent", recipe.Each("items", steps("child", 1), func(_ context.Context, r *run) ([]struct{}, error) {
			return make([]struct{}, r.Input.Children), nil
		})))
	_, err := e.Counts(b.Context()) // the schema is made before the clock starts
	expect.NoError(b, err)
	running(b, e.Run)
	return e
}

// finish returns the runs a second that start begins.
func finish(b *testing.B, e *recipe.Engine, runs int, start func(id string) error) float64 {
	begin, prefix := time.Now(), rand.Text()
	together(b, runs, func(i int) error { return start(fmt.Sprint(prefix, i)) })
	together(b, runs, func(i int) error { _, err := e.Wait(b.Context(), fmt.Sprint(prefix, i)); return err })
	return float64(runs) / time.Since(begin).Seconds()
}

func fromGo(b *testing.B, e *recipe.Engine, name, input string) func(id string) error {
	return func(id string) error {
		_, err := e.Start(b.Context(), name, []byte(input), recipe.WithID(id))
		return err
	}
}

func fanOut(b *testing.B, e *recipe.Engine, children int) (seconds float64) {
	return 1 / finish(b, e, 1, fromGo(b, e, "parent", fmt.Sprintf(`{"children": %d}`, children)))
}

func onStores(b *testing.B, bench func(b *testing.B, create func(*testing.B) store.Store)) {
	b.Run("sqlite", func(b *testing.B) { bench(b, func(b *testing.B) store.Store { return embedded(b) }) })
	b.Run("postgres", func(b *testing.B) {
		server := testenv.Postgres(b)
		bench(b, func(b *testing.B) store.Store { return closing(b, postgres.New(server.Database(b))) })
	})
}

func BenchmarkLargeFanOut(b *testing.B) {
	onStores(b, func(b *testing.B, create func(*testing.B) store.Store) {
		small := fanOut(b, engine(b, create(b)), 10_000)
		e := engine(b, create(b))
		defer watchMemory(b)()
		large := fanOut(b, e, 100_000)
		report(b, large, "s/100000")
		report(b, large/small, "x-10000")
	})
}

func BenchmarkRuns(b *testing.B) {
	large := `{"text": "` + strings.Repeat("x", 190_000) + `"}`
	onStores(b, func(b *testing.B, create func(*testing.B) store.Store) {
		for _, test := range []struct {
			name, recipe, input string
			runs, steps         int
		}{{"2-steps", "2", "{}", 5000, 2}, {"200-steps", "200", "{}", 200, 200}, {"190KB", "2", large, 300, 2}, {"command", "command", "{}", 2000, 1}} {
			b.Run(test.name, func(b *testing.B) {
				e := engine(b, create(b))
				report(b, float64(test.steps)*finish(b, e, test.runs, fromGo(b, e, test.recipe, test.input)), "steps/s")
			})
		}
		b.Run("over-HTTP", func(b *testing.B) {
			e := engine(b, create(b))
			server := httptest.NewServer(e.Handler("token"))
			defer server.Close()
			server.Client().Transport.(*http.Transport).MaxIdleConnsPerHost = 64
			report(b, 2*finish(b, e, 5000, func(id string) error {
				req, _ := http.NewRequest(http.MethodPost, server.URL+"/v2/sequence/2", nil)
				req.Header = http.Header{"Authorization": {"Bearer token"}, "Idempotency-Key": {id}}
				res, err := server.Client().Do(req)
				if err != nil {
					return err
				}
				_, err = io.Copy(io.Discard, res.Body)
				return errors.Join(err, res.Body.Close())
			}), "steps/s")
		})
		b.Run("by-calls", func(b *testing.B) {
			db := embedded(b)
			requests, responses := closing(b, db.Queue("requests")), subscriber.WithResponseQueue(closing(b, db.Queue("responses")))
			e, s := engine(b, create(b), responses), subscriber.New(requests, responses, quiet)
			e.Subscribe(s, "2", nil, subscriber.Respond())
			running(b, s.Run)
			client := subscriber.NewClient(requests, responses)
			report(b, 2*finish(b, e, 3000, func(id string) error {
				_, err := client.Call(b.Context(), subscriber.Message{Headers: map[string]string{"idempotency-key": id}})
				return err
			}), "steps/s")
		})
	})
}

func BenchmarkEmulatedFirestore(b *testing.B) {
	b.Setenv("FIRESTORE_EMULATOR_HOST", testenv.Firestore(b))
	e := engine(b, closing(b, firestore.New("test-project")))
	report(b, 2*finish(b, e, 500, fromGo(b, e, "2", "{}")), "steps/s")
	report(b, fanOut(b, e, 1000), "s/1000-children")
}

// BenchmarkMillionRuns fills a store with the largest fan-out, and then uses it.
func BenchmarkMillionRuns(b *testing.B) {
	onStores(b, func(b *testing.B, create func(*testing.B) store.Store) {
		e := engine(b, create(b))
		empty := finish(b, e, 5000, fromGo(b, e, "2", "{}"))
		peak := watchMemory(b)
		report(b, fanOut(b, e, recipe.MaxChildren), "s/fan-out")
		peak()
		report(b, 100*finish(b, e, 5000, fromGo(b, e, "2", "{}"))/empty, "%-of-empty")
		start := time.Now()
		counts, err := e.Counts(b.Context())
		expect.NoError(b, err)
		expect.Equal(b, "runs", counts[recipe.Done], recipe.MaxChildren+10_001)
		report(b, float64(time.Since(start).Milliseconds()), "ms/count")
	})
}
