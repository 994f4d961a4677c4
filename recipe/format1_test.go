package recipe_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/sqlite"
	"github.com/subscriber/subscriber/subscribertest"
)

// The file's README lists what the first release left in it.
func TestRunsOfStoreFormat1AreFinished(t *testing.T) {
	released, err := os.ReadFile("../sqlite/testdata/format1.db")
	expect.NoError(t, err)
	path := filepath.Join(t.TempDir(), "state.db")
	expect.NoError(t, os.WriteFile(path, released, 0o600))
	r := newRig(t, sqlite.New(path))

	for id, want := range map[string]string{
		"done": "done: done done done", "rescued": "done: done failed skipped done", "cancelled": "cancelled: cancelled skipped skipped",
		"dead": "dead: done dead pending", "backoff": "running: done running pending", "waiting": "waiting: done waiting pending",
	} {
		status := r.inspect(id)
		expect.Equal(t, id, fmt.Sprint(status.State, ": ", stepStates(status)), want)
	}
	dead := r.inspect("dead")
	expect.Equal(t, "the dead run", []any{dead.CorrelationID, dead.Attempts, dead.Steps[1].Attempts[0].Error}, []any{"correlation-1", 1, "exit status 65: broken"})

	step := func(name string) *recipe.StepSpec {
		return recipe.Step(name, func(_ context.Context, run *run) error {
			r.note(fmt.Sprint(run.ID, ":", name, ":", run.Attempt))
			expect.Equal(t, "idempotency key", run.IdempotencyKey(), text.Digest(run.ID, name))
			run.Append(map[string]string{"type": name})
			return nil
		})
	}
	for name, middle := range map[string]string{
		"plain": "middle", "rejecting": "middle", "flaky": "middle", "hanging": "middle", "asked": "middle", "answered": "middle", "parent": "spawn", "wide": "spawn",
	} {
		r.Add(recipe.New(name, step("first"), step(middle), step("last")))
	}
	r.work(recipe.New("child", step("work")), recipe.New("leaf", step("work")))
	expect.NoError(t, r.Resend(t.Context(), "dead"))
	for _, id := range []string{"done", "dead", "new", "delayed", "backoff", "leased", "asked", "unanswered"} {
		status, err := r.wait(id)
		expect.NoError(t, err)
		expect.Contains(t, string(status.Message), `"data":[{"type":"first"},{"type":"middle"},{"type":"last"}]}`)
	}
	for id, children := range map[string]int{"waiting": 3, "fanning-out": 6} {
		status, err := r.wait(id)
		expect.NoError(t, err)
		expect.Contains(t, string(status.Message), fmt.Sprintf(`"id":%d,"results":[%s]},{"type":"last"}`, children, strings.Repeat(`,[{"type":"work"}]`, children)[1:]))
	}
	calls := slices.DeleteFunc(r.called(), func(call string) bool {
		return strings.Contains(call, ":last:1") || strings.HasPrefix(call, "fanning-out/spawn/")
	})
	slices.Sort(calls)
	expect.Equal(t, "calls", strings.Join(calls, " "),
		"asked:middle:2 backoff:middle:2 dead:middle:1 delayed:first:1 delayed:middle:1 leased:middle:2 new:first:1 new:middle:1 waiting/spawn/1:work:2")
	var answered []string
	for range 2 {
		answered = append(answered, subscribertest.Next(t, r.responses).Headers["rabbitmq.correlation_id"])
	}
	slices.Sort(answered)
	expect.Equal(t, "responses", answered, []string{"c-1", "c-2"})
}
