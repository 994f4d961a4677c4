package recipe_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

func sleeping(d time.Duration) func(context.Context, *run) error {
	return func(ctx context.Context, _ *run) error { wake.Sleep(ctx, d); return ctx.Err() }
}

func TestFaultyRecipesAreRefusedAtTheStart(t *testing.T) {
	r := newRig(t, new(store.Memory))
	r.Add(recipe.New("twice", r.step("a", nil), r.step(".a", nil)), recipe.New("twice", r.step("a", nil)), recipe.New("empty"),
		recipe.New("routed", r.step("a", nil).On("nowhere")), recipe.New("a/b", r.step("a", nil)),
		recipe.New("remote", r.step("a", nil)).Schema(json.RawMessage(`{"$ref": "file:///etc/passwd"}`)))
	expect.Fails(t, r.Engine.Run(t.Context()), `step "a": the name is a duplicate`, `recipe "twice": the name is a duplicate`, "no steps",
		`queue "nowhere" is not declared`, `without "/"`, `recipe "remote": the schema is not valid`)
}

func TestBadInputStartsNothing(t *testing.T) {
	r := newRig(t, new(store.Memory))
	r.Add(recipe.New("r", r.step("a", nil)))
	for message, cause := range map[string]string{
		"{": "not JSON", "[]": "not a JSON object", `{"data": 1}`: "not a list", "{\"a\": \"\xff\"}": "not UTF-8",
		`{"a": "` + strings.Repeat("x", recipe.MaxMessage) + `"}`: "too large", `{"a":` + strings.Repeat("[", 100_000): "max depth",
	} {
		_, err := r.Start(t.Context(), "r", []byte(message))
		expect.Is(t, err, recipe.ErrInvalid)
		expect.Fails(t, err, cause)
	}
	_, err := r.Start(t.Context(), "r", nil, recipe.WithID("a\nb"))
	expect.Is(t, err, recipe.ErrInvalid)
	_, err = r.Start(t.Context(), "rr", nil)
	expect.Is(t, err, subscriber.ErrNotFound)
	expect.Equal(t, "runs", len(r.list(recipe.Filter{})), 0)
}

func TestBadOutputMakesTheRunDeadWithItsLastGoodState(t *testing.T) {
	trigger := func(rest string) string { return `{"type": "trigger", ` + rest + `}` }
	for output, cause := range map[string]string{
		strings.Repeat("[", 201) + strings.Repeat("]", 201): "max depth",
		"done!": `it was "done!"; if that is no result, set output: 'log'`, "{} {}": "not JSON",
		trigger(`"key": "sequence.nope", "messages": []`):                                                 `unknown trigger key "sequence.nope"`,
		trigger(`"key": "r", "messages": []`):                                                             `unknown trigger key "r"`,
		trigger(`"key": "sequence.r", "messages": 1`):                                                     `"messages" must be a list`,
		trigger(`"key": 1`):                                                                               "malformed",
		trigger(`"key": "sequence.r", "messages": [{}, "x"]`):                                             "messages[1]: it is not a JSON object",
		"[" + trigger(`"messages": []`) + "," + trigger(`"messages": []`) + "]":                           "more than one",
		trigger(`"key": "sequence.r", "messages": [{}` + strings.Repeat(",{}", recipe.MaxChildren) + "]"): "limit is 1000000",
	} {
		status, err := subscribertest.RunRecipe(t, recipe.New("r", printing("good", "1"), printing("bad", output)), nil)
		expect.Fails(t, err, cause)
		expect.Equal(t, "state", []string{status.Step, string(status.Message)}, []string{"bad", `{"data":[1]}`})
	}
}

func TestInputIsValidated(t *testing.T) {
	r := newRig(t, new(store.Memory))
	order := recipe.New("r", r.step("a", nil)).Schema(json.RawMessage(`{"required": ["N"], "additionalProperties": false, "properties": {"N": {}}}`))
	for message, cause := range map[string]string{`{}`: "missing property 'N'", `{"N": "one"}`: "does not fit the step"} {
		_, err := subscribertest.RunRecipe(t, order, []byte(message))
		expect.Fails(t, err, cause)
	}
	_, err := subscribertest.RunRecipe(t, order, input{1})
	expect.NoError(t, err)
	expect.Equal(t, "calls", r.called(), []string{"a"})
}

func TestFindingEarlierData(t *testing.T) {
	_, err := subscribertest.RunRecipe(t, recipe.New("r", printing("a", `[3, {"type": "order", "id": 1}, {"type": "order", "id": 2}]`),
		recipe.Step("b", func(_ context.Context, run *run) error {
			var order struct{ ID int }
			expect.NoError(t, run.FindOrReject("order", &order))
			found, err := run.Find("invoice", &order)
			expect.Equal(t, "found", []any{order.ID, found, err, len(run.Data())}, []any{1, false, nil, 3})
			return run.FindOrReject("invoice", &order)
		})), nil)
	expect.Fails(t, err, `no earlier step returned data of type "invoice"`)
}

func TestTrySkipsWaitingAndReportsADeadChild(t *testing.T) {
	r := newRig(t, new(store.Memory))
	child := recipe.New("child", r.step("c", failing(errors.New("never"))).Retry(subscriber.Retry{Backoff: time.Minute}).On("undeclared"))
	_, err := subscribertest.RunRecipe(t, recipe.New("r", each("items", child, 1)), nil)
	expect.Fails(t, err, "/items/0", "never")
	expect.Equal(t, "attempts", len(r.called()), 11)
}

func TestAnyDepth(t *testing.T) {
	nest := recipe.New("nest", recipe.Step(strings.Repeat("s", 100), func(_ context.Context, run *run) error {
		if run.Input.N > 0 {
			run.Append(recipe.SubSequence("nest", input{run.Input.N - 1}))
		}
		return nil
	}))
	status, err := subscribertest.RunRecipe(t, nest, input{100})
	expect.NoError(t, err)
	expect.Contains(t, string(status.Message), `processed","id":1`)
}

func TestDelaysHoldNoWorker(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Workers = 1
		r.work(recipe.New("quick", r.step("q", nil)), recipe.New("patient", r.step("p", func(_ context.Context, run *run) error {
			return map[int]error{1: subscriber.RetryAfter(time.Minute, nil)}[run.Attempt]
		})))
		begin := time.Now()
		id := r.start("patient", "", recipe.After(30*time.Second))
		for range 2 {
			r.done(r.start("quick", ""), `{"data":["q"]}`)
			time.Sleep(40 * time.Second)
		}
		r.done(id, `{"data":["p"]}`)
		expect.Equal(r.T, "calls", r.called(), []string{"q", "p", "q", "p"})
		expect.Equal(r.T, "time", time.Since(begin), 90*time.Second)
	})
}

func TestDeploysWithARunInFlight(t *testing.T) {
	for deployed, want := range map[string]string{"a b new c": "a b new c", "new a b c": "a b c", "b a c": "a b c", "a c b": "a b c", "a b !c": "a b", "!b a new c": "a new c", "c b new": "a b c new"} {
		bubble(t, func(r *rig) {
			stop := r.work(recipe.New("r", r.step("a", sleeping(time.Second)), r.step("b", nil), r.step("c", nil)))
			id := r.start("r", "")
			time.Sleep(time.Millisecond)
			stop()
			var steps []*recipe.StepSpec
			var removed []string
			for name := range strings.FieldsSeq(deployed) {
				if gone, ok := strings.CutPrefix(name, "!"); ok {
					removed = append(removed, gone)
				} else {
					steps = append(steps, r.step(name, nil))
				}
			}
			r.Engine = r.newEngine()
			r.work(recipe.New("r", steps...).Removed(removed...))
			_, err := r.wait(id)
			expect.NoError(r.T, err)
			expect.Equal(r.T, deployed, strings.Join(r.called(), " "), want)
		})
	}
}

func TestAnOlderWorkerSkipsNoNewStep(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Add(recipe.New("r", r.step("get", nil), r.step("fraud", nil), r.step("charge", nil)))
		id := r.start("r", "")
		time.Sleep(time.Minute)
		older := r.newEngine() // it starts last, as when a machine restarts during a deploy
		older.Add(recipe.New("r", r.step("get", nil), r.step("charge", nil)))
		launch(r.T, older.Run)
		r.waiting(id, "worker")
		r.work()
		time.Sleep(2 * time.Hour) // which engine gets a claim is chance, and there may be only one a minute
		r.done(id, `{"data":["get","fraud","charge"]}`)
	})
}

func TestADeployedRateTakesEffectAtOnce(t *testing.T) {
	for _, faster := range []subscriber.Rate{100, 0} {
		bubble(t, func(r *rig) {
			begin := time.Now()
			for _, rate := range []subscriber.Rate{1.0 / 3600, faster} {
				r.Engine = r.newEngine()
				r.Queue("q", recipe.Limit{Rate: rate})
				stop := r.work(recipe.New("r", r.step("a", nil).On("q")).Schema(json.RawMessage(`{"properties": {"N": {"minimum": 0}}}`)))
				r.done(r.start("r", ""), `{"data":["a"]}`)
				r.died(r.start("r", `{"N": 1e9999999}`), "fails the schema") // without waiting for a turn
				stop()
			}
			expect.Between(r.T, "time", time.Since(begin), 0, 11*time.Second)
		})
	}
}

func TestAPurgedIDDoesNotAdoptItsOldTriggeredRuns(t *testing.T) {
	bubble(t, func(r *rig) {
		r.work(recipe.New("c", r.step("c", nil)), recipe.New("r", printing("a", `{"type": "trigger", "key": "sequence.c", "messages": [{}]}`)))
		r.done(r.start("r", "", recipe.WithID("x")), `{"data":[]}`)
		expect.NoError(r.T, r.Purge(r.Context(), "x"))
		time.Sleep(time.Second)
		r.done(r.start("r", "", recipe.WithID("x")), `{"data":[]}`)
		time.Sleep(time.Second)
		r.wantCalls("c c")
	})
}

func TestLargeOutputOfACommand(t *testing.T) {
	python := func(script string) *recipe.Recipe {
		return recipe.New("r", recipe.Command("a", &subscriber.Exec{Command: []string{testenv.Program(t, "python3"), "-c", script}}))
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := subscribertest.RunRecipe(t, python(`print('"' + 'x' * 100_000_000 + '"')`), nil)
	runtime.ReadMemStats(&after)
	expect.Fails(t, err, "too large")
	expect.Between(t, "MiB allocated", (after.TotalAlloc-before.TotalAlloc)>>20, 0, 30)

	status, err := subscribertest.RunRecipe(t, python(`import json; print(json.dumps({'messages': [{'a': 'x' * 500_000}] * 12, 'key': 'sub-sequence.c', 'type': 'trigger'}))`),
		nil, recipe.New("c", printing("c", "")))
	expect.NoError(t, err)
	expect.Contains(t, string(status.Message), `"id":12`)
}

func TestRunsThatAWorkerDoesNotKnow(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Queue("removed", recipe.Limit{Concurrency: 1})
		r.Add(recipe.New("moved", r.step("a", nil).On("removed")), recipe.New("later", r.step("a", nil)), recipe.New("renamed", r.step("old", nil)))
		moved, later, renamed := r.start("moved", ""), r.start("later", ""), r.start("renamed", "")
		r.Engine = r.newEngine()
		r.work(recipe.New("moved", r.step("a", nil)), recipe.New("renamed", r.step("new", nil)))
		r.done(moved, `{"data":["a"]}`)

		time.Sleep(time.Hour)
		expect.Contains(r.T, r.inspect(later).Cause, "waiting for a worker")
		knowing := r.newEngine()
		knowing.Add(recipe.New("later", r.step("a", nil).Retry(subscriber.Retry{MaxAttempts: 1})))
		launch(r.T, knowing.Run)
		time.Sleep(time.Hour)
		r.done(later, `{"data":["a"]}`)

		r.store.(*store.Memory).Advance(24 * time.Hour)
		r.died(renamed, "no worker has known") // the step or the recipe, as chance picks the engine
	})
}

func TestShutdownRefundsTheAttempt(t *testing.T) {
	bubble(t, func(r *rig) {
		slow := recipe.New("r", r.step("a", sleeping(time.Minute)).Timeout(time.Hour).Retry(subscriber.Retry{MaxAttempts: 1}))
		r.Engine = r.newEngine(subscriber.WithShutdownTimeout(20 * time.Second))
		stop := r.work(slow)
		id := r.start("r", "")
		time.Sleep(time.Second)
		stop()
		r.Engine = r.newEngine()
		r.work(slow)
		other := r.newEngine() // it would take the run if the lease were not renewed
		other.Add(slow)
		launch(r.T, other.Run)
		r.done(id, `{"data":["a"]}`)
		expect.Equal(r.T, "calls", len(r.called()), 2)
	})
}

func TestCancelFromAnotherProcessStopsTheStepAndFreesItsQueue(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Queue("one", recipe.Limit{Concurrency: 1})
		r.work(recipe.New("r", r.step("a", sleeping(20*time.Second)).On("one")))
		first, second := r.start("r", ""), r.start("r", "")
		time.Sleep(time.Second)
		expect.NoError(r.T, r.newEngine().Cancel(r.Context(), first))
		time.Sleep(time.Second / 2)
		expect.Equal(r.T, "calls while the cancelled step still runs", len(r.called()), 1)
		time.Sleep(time.Second)
		expect.Equal(r.T, "calls after it has stopped", len(r.called()), 2)
		r.done(second, `{"data":["a"]}`)
	})
}

func TestEndedRunsArePurgedWithTheirChildrenAfterTwoWeeks(t *testing.T) {
	bubble(t, func(r *rig) {
		r.work(recipe.New("r", each("items", recipe.New("child", r.step("c", nil)), 150)), recipe.New("dies", r.step("d", failing(subscriber.Reject(nil)))))
		_, err := r.wait(r.start("r", ""))
		expect.NoError(r.T, err)
		r.died(r.start("dies", ""), "rejected")
		for _, want := range []int{152, 1} {
			r.store.(*store.Memory).Advance(14 * 24 * time.Hour)
			time.Sleep(2 * time.Minute)
			expect.Equal(r.T, "runs", len(r.list(recipe.Filter{})), want)
		}
	})
}

func TestOneTracePerRunReachesOutgoingCalls(t *testing.T) {
	seen := make(chan http.Header, 2)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { seen <- r.Header }))
	defer server.Close()
	spans := tracetest.NewInMemoryExporter()
	r := newRig(t, new(store.Memory))
	r.Engine = r.newEngine(subscriber.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSyncer(spans))))
	r.work(recipe.New("r", each("items", recipe.New("child", r.step("call", func(ctx context.Context, _ *run) error {
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
		res, err := (&http.Client{Transport: recipe.Transport(nil)}).Do(req)
		if err == nil {
			err = res.Body.Close()
		}
		return err
	})), 2)))
	_, err := r.wait(r.start("r", "", recipe.WithCorrelationID("c-1")))
	expect.NoError(t, err)

	header, names := <-seen, map[string]int{}
	expect.Equal(t, "correlation", header.Get("correlation-id"), "c-1")
	for _, span := range spans.GetSpans() {
		names[strings.TrimPrefix(span.Name, "simplemq_subscriber.")]++
		expect.Contains(t, header.Get("traceparent"), span.SpanContext.TraceID().String())
	}
	expect.Equal(t, "spans", names, map[string]int{"recipe.start": 1, "recipe.step": 3, "execute": 3})
}
