package recipe_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/recipe"
)

// deploy replaces the rig's engine with one that works on these recipes.
func (r *rig) deploy(recipes ...*recipe.Recipe) (stop func()) {
	r.Engine = r.newEngine()
	return r.work(recipes...)
}

func TestADeployWhileARunSleepsWaitsOrUndoes(t *testing.T) {
	bubble(t, func(r *rig) {
		patient := r.undo(failing(subscriber.RetryAfter(time.Hour, nil)))
		stop := r.work(recipe.New("sleeps", recipe.Sleep("nap", time.Hour), r.step("z", nil)),
			recipe.New("waits", await("paid", 0), r.step("z", nil)), recipe.New("unwaits", await("paid", 0), r.step("z", nil)),
			recipe.New("undoes", r.undoable("a", nil), r.undoable("gone", nil), r.step("b", rejecting).Undo(patient)))
		for _, name := range r.Recipes() {
			r.start(name, "", recipe.WithID(name))
		}
		time.Sleep(time.Minute)
		stop()
		expect.NoError(r.T, r.signal("waits", "paid", "1"))

		r.Engine = r.newEngine()
		r.work(recipe.New("sleeps", recipe.Sleep("nap", 9*time.Hour), r.step("new", nil), r.step("z", nil)),
			recipe.New("waits", await("paid", 0), r.step("new", nil), r.step("z", nil)), recipe.New("unwaits", r.step("z", nil)).Removed("paid"),
			recipe.New("undoes", r.undoable("new", nil), r.undoable("a", nil), r.undoable("b", nil)).Removed("gone"))
		r.done("waits", `{"data":[{"type":"signal.paid","value":1},"new","z"]}`)
		r.done("unwaits", `{"data":["z"]}`)
		time.Sleep(time.Hour)
		r.done("sleeps", `{"data":["new","z"]}`)
		r.failed("undoes", `{"data":["a","gone"],"error":{"message":"no"}}`)
		expect.Equal(r.T, "trail", r.inspect("undoes").Trail, []string{"a", "gone", "b", "undo b", "undo a"})
	})
}

func TestAStepThatNoWorkerHasCanBeSkipped(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Add(recipe.New("r", r.step("a", nil), r.step("old", nil), r.step("z", nil)))
		id := r.start("r", "")
		expect.Is(r.T, r.Skip(r.Context(), id), recipe.ErrConflict)
		r.Engine = r.newEngine()
		r.work(recipe.New("r", r.step("a", nil), r.step("renamed", nil), r.step("z", nil)))
		expect.Equal(r.T, "step", r.waiting(id, "worker").Step, "old")
		time.Sleep(time.Millisecond)
		expect.NoError(r.T, r.Skip(r.Context(), id))
		r.done(id, `{"data":["a","renamed","z"]}`)
	})
}

func TestAPivotHoldsWhenAnOldWorkerHasRunIt(t *testing.T) {
	bubble(t, func(r *rig) {
		current := recipe.New("r", r.undoable("charge", nil), r.step("ship", nil).Pivot(), r.step("notify", rejecting))
		r.Add(current)
		id := r.start("r", "")
		stop := r.deploy(recipe.New("r", r.undoable("charge", nil), r.step("ship", nil)))
		r.waiting(id, "worker")
		stop()
		r.deploy(current)
		r.died(id, "no")
		r.wantCalls("charge ship notify")
	})
}

func TestUndosThatADeployAddsReachFinishedChildren(t *testing.T) {
	bubble(t, func(r *rig) {
		stop := r.work(recipe.New("r", r.step("a", nil), each("items", recipe.New("child", r.step("c", nil)), 1), await("paid", 0)))
		id := r.start("r", "")
		r.waiting(id, "signal")
		stop()
		r.deploy(recipe.New("r", r.undoable("a", nil), each("items", recipe.New("child", r.undoable("c", nil)), 1), await("paid", 0)))
		expect.NoError(r.T, r.Cancel(r.Context(), id))
		_, err := r.wait(id)
		expect.Is(r.T, err, recipe.ErrCancelled)
		r.wantCalls("a c -c -a")
	})
}

func TestADeployStrandsNoRunThatWaitsOrBacksOff(t *testing.T) {
	bubble(t, func(r *rig) {
		stop := r.work(recipe.New("waits", await("check", 0)),
			recipe.New("retries", r.step("old", failing(subscriber.RetryAfter(time.Hour, nil))), r.step("z", nil)))
		waits, retries := r.start("waits", ""), r.start("retries", "")
		time.Sleep(time.Minute)
		stop()
		r.deploy(recipe.New("waits", r.step("check", nil)), recipe.Of[input]("retries", r.step("z", nil)).Removed("old").Recipe)
		r.done(retries, `{"data":["z"]}`)
		expect.NoError(r.T, r.signal(waits, "check", "1"))
		r.done(waits, `{"data":["check"]}`)
	})
}

func TestAQueueThatADeployRemovesIsDrainedAtOnce(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Queue("old", recipe.Limit{Concurrency: 1})
		r.Add(recipe.New("r", r.step("a", nil).On("old")))
		for i := range 500 {
			r.start("r", "", recipe.WithID(fmt.Sprint(i)))
		}
		r.deploy(recipe.New("r", r.step("a", nil)))
		time.Sleep(12 * time.Second)
		expect.Equal(r.T, "calls", len(r.called()), 500)
	})
}
