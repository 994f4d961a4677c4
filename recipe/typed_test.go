package recipe_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

const day = 24 * time.Hour

func TestResultsAreFoundByTheirStep(t *testing.T) {
	list := recipe.Do("list", func(_ context.Context, run *run) ([]int, error) {
		run.Append("beside")
		return []int{1, 2}, nil
	})
	posing := recipe.Do("posing", func(context.Context, *run) (recipe.TriggerResult[int], error) {
		return recipe.Sequence[int]("nope"), nil
	})
	paid, optional := recipe.Await[input]("paid", day), recipe.Await[int]("optional", day).Optional()
	check := recipe.Step("check", func(_ context.Context, run *run) error {
		numbers, listErr := list.Result(run)
		payment, paidErr := paid.Result(run)
		expect.Equal(t, "results", []any{numbers, payment}, []any{[]int{1, 2}, input{5}})
		_, err := optional.Result(run)
		expect.Is(t, err, recipe.ErrNoResult)
		return errors.Join(listErr, paidErr)
	})
	status, err := subscribertest.RunRecipe(t, recipe.Of[input]("r", list, posing, paid, optional, check).Recipe,
		[]byte(`{"data":[{"type":"signal.optional","value":1}]}`), recipe.SignalAfter(time.Hour, "paid", input{5}))
	expect.NoError(t, err)
	expect.Contains(t, string(status.Message), `"beside",[1,2],{"type":"trigger"`)
}

func TestATrialMovesTheClockDeliversSignalsAndFailsSteps(t *testing.T) {
	newYear := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	var reviewed time.Time
	nothing := func(context.Context, *run) error { return nil }
	order := recipe.Of[input]("r", recipe.Step("charge", nothing).Undo(recipe.Step("", nothing)), recipe.Await[int]("paid", 3*day),
		recipe.Step("ship", nothing), recipe.SleepUntil("later", func(run *run) (time.Time, error) { return run.Now().Add(14 * day), nil }),
		recipe.Step("review", func(_ context.Context, run *run) error {
			reviewed = run.Now()
			return nil
		})).Recipe
	trail := func(want error, opts ...recipe.TryOption) string {
		status, err := subscribertest.RunRecipe(t, order, nil, append(opts, recipe.StartingAt(newYear))...)
		expect.Is(t, err, want)
		return strings.Join(status.Trail, ", ")
	}
	inTime := recipe.SignalAfter(2*day, "paid", 1)
	expect.Equal(t, "trail", trail(nil, inTime), "charge, paid, ship, later, review")
	expect.Equal(t, "days", reviewed.Sub(newYear).Round(time.Hour), 16*day)
	expect.Equal(t, "trail", trail(recipe.ErrFailed), "charge, paid, undo charge")
	expect.Equal(t, "trail", trail(recipe.ErrFailed, inTime, recipe.FailStep("ship", errors.New("no"))), "charge, paid, ship, undo charge")
	trail(recipe.ErrConflict, recipe.SignalAfter(4*day, "paid", 1))
	trail(recipe.ErrDead, recipe.FailStep("charge/undo", errors.New("no")))

	_, err := subscribertest.RunRecipe(t, recipe.New("r", await("approved", 0)), nil)
	expect.Fails(t, err, `the signal "approved", which nobody sends`)
}

func TestAStepCannotChangeTheInputOfTheNext(t *testing.T) {
	type lists struct{ Items []string }
	step := func(name string) *recipe.StepSpec {
		return recipe.Step(name, func(_ context.Context, run *recipe.Run[lists]) error {
			run.Append(run.Input.Items[0])
			run.Input.Items[0] = "changed"
			return nil
		})
	}
	status, err := subscribertest.RunRecipe(t, recipe.New("r", step("a"), step("b")), lists{[]string{"first", strings.Repeat("x", 5000)}})
	expect.NoError(t, err)
	expect.Contains(t, string(status.Message), `"data":["first","first"]`)
}

func TestMiddlewareWrapsSteps(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Engine = r.newEngine(subscriber.WithMiddleware(func(next subscriber.Handler) subscriber.Handler {
			return subscriber.HandlerFunc(func(ctx context.Context, req *subscriber.Request) (subscriber.Message, error) {
				r.note(req.Env["SIMPLEMQ_STEP"] + string(req.Body))
				return next.Handle(ctx, req)
			})
		}))
		r.work(recipe.New("r", r.step("go", nil), printing("command", "1")))
		r.done(r.start("r", ""), `{"data":["go",1]}`)
		r.wantCalls(`go{"data":[]} go command{"data":["go"]}`)
	})
}

func TestSetUpAfterValidateWorksAndAfterUseIsAFault(t *testing.T) {
	e := recipe.NewEngine(new(store.Memory))
	expect.NoError(t, e.Validate())
	e.Queue("q", recipe.Limit{Concurrency: 1})
	e.Add(recipe.New("r", printing("a", "").On("q")))
	_, err := e.Start(t.Context(), "r", nil)
	expect.NoError(t, err)
	e.Add(recipe.New("late", printing("a", "")))
	_, err = e.Start(t.Context(), "late", nil)
	expect.Fails(t, err, "Add was called after")
	expect.Fails(t, recipe.NewEngine(nil).Run(t.Context()), "no store")
}

func TestOnlyTheExactKeysMakeATrigger(t *testing.T) {
	status, err := subscribertest.RunRecipe(t, recipe.New("r", printing("a", `{"Type":"trigger","id":3}`), printing("b", `{"type":"trigger","key":"trigger.sub-sequence.c","collect":true}`)),
		input{7}, recipe.New("c", recipe.Step("c", func(_ context.Context, run *run) error {
			run.Append(run.Input.N)
			return nil
		})))
	expect.NoError(t, err)
	expect.Equal(t, "message", string(status.Message), `{"N":7,"data":[{"Type":"trigger","id":3},{"type":"sub-sequence.c.processed","id":1,"results":[[{"Type":"trigger","id":3},7]]}]}`)
}
