package firestore_test

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/subscribertest"
)

// An engine takes up every run of the test data where the release of format 1 left it.
func testMigratedRunsFinish(t *testing.T, p project) {
	p.importFormat1(t, 0)
	var mu sync.Mutex
	var calls []string
	step := func(name string) *recipe.StepSpec {
		return recipe.Step(name, func(_ context.Context, run *recipe.Run[struct{}]) error {
			mu.Lock()
			defer mu.Unlock()
			calls = append(calls, run.ID+" "+name)
			return nil
		})
	}
	responses := subscribertest.NewQueue("responses")
	engine := recipe.NewEngine(p.open(t), subscriber.WithResponseQueue(responses), subscriber.WithLogger(subscribertest.Logger(t)))
	for _, name := range []string{"plain", "rejecting", "flaky", "hanging", "asked", "answered"} {
		engine.Add(recipe.New(name, step("first"), step("middle"), step("last")))
	}
	for _, name := range []string{"parent", "wide"} {
		engine.Add(recipe.New(name, step("first"), step("spawn"), step("last")))
	}
	engine.Add(recipe.New("child", step("work")), recipe.New("leaf", step("work")))
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { expect.NoError(t, engine.Run(ctx)) })
	defer running.Wait()
	defer stop()

	expect.NoError(t, engine.Resend(ctx, "dead"))
	for _, id := range []string{"asked", "backoff", "dead", "delayed", "fanning-out", "leased", "new", "waiting"} {
		subscribertest.Eventually(t, id+" is done", func() bool {
			status, err := engine.Inspect(ctx, id)
			return err == nil && status.State == recipe.Done
		})
	}
	var answered []string
	for range 2 {
		answered = append(answered, subscribertest.Next(t, responses).Headers["rabbitmq.correlation_id"])
	}
	slices.Sort(answered)
	expect.Equal(t, "responses", answered, []string{"c-1", "c-2"})
	mu.Lock()
	defer mu.Unlock()
	slices.Sort(calls)
	expect.Equal(t, "calls", calls, []string{
		"asked last", "asked middle", "backoff last", "backoff middle", "dead last", "dead middle",
		"delayed first", "delayed last", "delayed middle", "fanning-out last",
		"fanning-out/spawn/0 work", "fanning-out/spawn/1 work", "fanning-out/spawn/2 work",
		"fanning-out/spawn/3 work", "fanning-out/spawn/4 work", "fanning-out/spawn/5 work",
		"leased last", "leased middle", "new first", "new last", "new middle", "waiting last", "waiting/spawn/1 work",
	})
}
