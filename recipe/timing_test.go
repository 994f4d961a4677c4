package recipe_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/store"
)

func TestASignalAtTheTimeoutIsEitherTakenOrRefused(t *testing.T) {
	bubble(t, func(r *rig) {
		waits := recipe.New("r", recipe.Await[int]("paid", time.Minute).Optional().Spec())
		other := r.newEngine()
		other.Add(waits)
		launch(r.T, other.Run)
		r.work(waits)
		taken := 0
		for i := range 60 {
			id := r.start("r", "")
			time.Sleep(time.Minute + time.Duration(i%3-1))
			want := `{"data":[{"type":"signal.paid","timed_out":true}]}`
			if r.signal(id, "paid", "1") == nil {
				want = `{"data":[{"type":"signal.paid","value":1}]}`
				taken++
			}
			r.done(id, want)
		}
		expect.Between(r.T, "taken", taken, 20, 40)
	})
}

func TestADeadlineEndsAStepASleepAndAWait(t *testing.T) {
	bubble(t, func(r *rig) {
		child := recipe.New("child", await("never", 0))
		last := map[string]*recipe.StepSpec{
			"step": r.step("b", sleeping(time.Hour)).Timeout(time.Hour), "sleep": recipe.Sleep("b", time.Hour), "wait": await("b", 0),
			"backoff": r.step("b", failing(subscriber.RetryAfter(time.Hour, nil))), "children": each("b", child, 1),
		}
		for name, step := range last {
			r.Add(recipe.New(name, r.undoable("a", nil), step).Deadline(time.Minute))
		}
		r.work()
		for name := range last {
			begin := time.Now()
			_, err := r.wait(r.start(name, ""))
			expect.Fails(r.T, err, "the run failed at step b", "deadline")
			expect.Equal(r.T, name, time.Since(begin).Round(time.Second), time.Minute)
		}
		expect.Equal(r.T, "cancelled children", len(r.list(recipe.Filter{State: recipe.Cancelled})), 1)
	})
}

func TestAHigherPriorityGoesFirstAtEveryStep(t *testing.T) {
	bubble(t, func(r *rig) {
		step := func(name string) *recipe.StepSpec {
			return recipe.Step(name, func(_ context.Context, run *run) error {
				r.note(run.ID + name)
				time.Sleep(time.Second)
				return nil
			})
		}
		r.Workers = 1
		order := recipe.Of[input]("r", step("a"), step("b")).Priority(func(in input) int { return in.N })
		parent := recipe.Of[input]("parent", each("items", recipe.New("child", step("c")), 1)).Priority(func(input) int { return 7 })
		r.work(order.Recipe, parent.Recipe)
		r.start("r", "", recipe.WithID("1"))
		r.start("r", "", recipe.WithID("2"))
		time.Sleep(time.Second / 2)
		r.start("r", `{"N":5}`, recipe.WithID("vip"))
		time.Sleep(time.Minute)
		expect.Equal(r.T, "first calls", r.called()[:3], []string{"1a", "vipa", "vipb"})
		_, err := r.wait(r.start("parent", "", recipe.WithID("p")))
		expect.NoError(r.T, err)
		expect.Equal(r.T, "the child's priority", r.inspect("p/items/0").Priority, 7)
		r.died(r.start("r", `{"N":10}`), "from 0 to 9")
	})
}

// slowWrites takes a while for each call that changes many records, as a busy database does.
type slowWrites struct{ store.Store }

func (s slowWrites) Write(ctx context.Context, writes ...store.Write) []error {
	if len(writes) > 1 {
		time.Sleep(time.Second)
	}
	return s.Store.Write(ctx, writes...)
}

func TestNoStepOfAFamilyBeginsLongAfterACancel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, slowWrites{new(store.Memory)})
		var lastStart atomic.Int64
		leaf := recipe.New("leaf", recipe.Step("l", func(context.Context, *run) error {
			lastStart.Store(time.Now().UnixNano())
			time.Sleep(200 * time.Millisecond)
			return nil
		}))
		r.Workers = 8
		r.work(recipe.New("r", each("a", recipe.New("middle", each("b", leaf, 1000)), 3)))
		id := r.start("r", "")
		time.Sleep(10 * time.Second)
		cancelled := time.Now()
		expect.NoError(t, r.newEngine().Cancel(t.Context(), id))
		time.Sleep(time.Minute)
		expect.Between(t, "the last step's start", time.Unix(0, lastStart.Load()).Sub(cancelled), -time.Second, time.Second)
		counts, err := r.Counts(t.Context())
		expect.NoError(t, err)
		expect.Equal(t, "runs left", counts[recipe.Running]+counts[recipe.Waiting], 0)
		expect.Between(t, "cancelled", counts[recipe.Cancelled], 2000, 3000)
	})
}

// counting counts the writes and the claimed records.
type counting struct {
	store.Store
	changes atomic.Int64
}

func (c *counting) Write(ctx context.Context, writes ...store.Write) []error {
	c.changes.Add(int64(len(writes)))
	return c.Store.Write(ctx, writes...)
}

func TestWaitingWritesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := &counting{Store: new(store.Memory)}
		r := newRig(t, disk)
		r.work(recipe.New("r", each("items", recipe.New("child", recipe.Sleep("nap", 24*time.Hour)), 2)))
		r.start("r", "")
		time.Sleep(time.Second)
		before := disk.changes.Load()
		time.Sleep(50 * time.Minute)
		expect.Equal(t, "writes", disk.changes.Load()-before, 0)
	})
}

func TestAPauseHoldsARecipeAndNoOther(t *testing.T) {
	bubble(t, func(r *rig) {
		r.work(recipe.New("r", r.step("a", sleeping(5*time.Second)), r.step("b", nil)), recipe.New("other", r.step("o", nil)))
		begun := r.start("r", "")
		time.Sleep(time.Second)
		expect.NoError(r.T, r.newEngine().Pause(r.Context(), "r"))
		later := r.start("r", "")
		r.done(r.start("other", ""), `{"data":["o"]}`)
		time.Sleep(time.Hour)
		r.wantCalls("a o")
		expect.Equal(r.T, "paused", []bool{r.inspect(begun).Paused, r.inspect(later).Paused}, []bool{true, true})
		expect.NoError(r.T, r.newEngine().Resume(r.Context(), "r"))
		r.done(begun, `{"data":["a","b"]}`)
		r.done(later, `{"data":["a","b"]}`)
	})
}

func TestCancellingARecipeThatKeepsTriggeringItself(t *testing.T) {
	bubble(t, func(r *rig) {
		r.work(recipe.New("loop", r.step("a", sleeping(100*time.Millisecond)), printing("again", `{"type":"trigger","key":"trigger.sequence.loop","messages":[{},{}]}`)))
		r.start("loop", "")
		time.Sleep(250 * time.Millisecond)
		cancelled, err := r.newEngine().CancelRecipe(r.Context(), "loop")
		expect.NoError(r.T, err)
		expect.Between(r.T, "cancelled", cancelled, 4, 1000)
		calls := len(r.called())
		time.Sleep(time.Minute)
		expect.Equal(r.T, "calls and runs left", []int{len(r.called()), len(r.list(recipe.Filter{State: recipe.Running}))}, []int{calls, 0})
	})
}

// hung never answers a write before its context ends.
type hung struct{ store.Store }

func (hung) Write(ctx context.Context, writes ...store.Write) []error {
	<-ctx.Done()
	return slices.Repeat([]error{ctx.Err()}, len(writes))
}

func TestAStartEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, hung{new(store.Memory)})
		r.work(recipe.New("r", r.step("a", nil)))
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		begin := time.Now()
		_, err := r.Start(ctx, "r", nil)
		expect.Is(t, err, context.DeadlineExceeded)
		expect.Equal(t, "time", time.Since(begin), time.Second)
	})
}

func TestAWorkerLeavesANewerRunAlone(t *testing.T) {
	bubble(t, func(r *rig) {
		newer := store.Record{ID: "run:newer", Kind: "run", Name: "r", State: "running", Queue: "run:default", Key: "k", Data: []byte{3, 'x'}}
		expect.NoError(r.T, r.store.Write(r.Context(), store.Write{Record: newer})[0])
		r.Engine = r.newEngine(quiet)
		r.work(recipe.New("r", r.step("a", nil)))
		time.Sleep(time.Minute + time.Second/2)
		expect.Fails(r.T, errors.Join(r.Cancel(r.Context(), "newer"), r.Purge(r.Context(), "newer")), "newer release")
		records, err := r.store.Get(r.Context(), newer.ID)
		expect.NoError(r.T, err)
		got := records[0]
		expect.Equal(r.T, "record", fmt.Sprint(got.State, got.Queue, got.Key, got.Attempts, string(got.Data)), fmt.Sprint(newer.State, newer.Queue, newer.Key, 0, string(newer.Data)))
		expect.Equal(r.T, "listed", strings.Join(r.list(recipe.Filter{}), " "), "newer")
	})
}

func TestADeadlineStopsTheChildrenOfARunThatDies(t *testing.T) {
	bubble(t, func(r *rig) {
		child := recipe.New("child", recipe.Sleep("nap", 90*time.Second), r.step("charge", nil))
		r.work(recipe.Of[input]("r", each("items", child, 2)).Deadline(time.Minute).Recipe)
		r.died(r.start("r", ""), "deadline")
		time.Sleep(time.Hour)
		r.wantCalls("")
		expect.Equal(r.T, "cancelled children", len(r.list(recipe.Filter{State: recipe.Cancelled})), 2)
	})
}

func TestAResendDoesNotCutASleepShort(t *testing.T) {
	bubble(t, func(r *rig) {
		end := time.Now().Add(time.Hour)
		r.work(recipe.New("r", recipe.SleepUntil("nap", func(*run) (time.Time, error) { return end, nil }), r.step("z", nil)).Deadline(time.Minute))
		id := r.start("r", "")
		r.died(id, "deadline")
		expect.NoError(r.T, r.Resend(r.Context(), id))
		time.Sleep(58 * time.Minute)
		r.wantCalls("")
		r.done(id, `{"data":["z"]}`)
	})
}

func TestAWorkerWithoutTheRecipeIsNotKeptBusyByADeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := &counting{Store: new(store.Memory)}
		r := newRig(t, disk)
		r.Add(recipe.New("r", r.step("a", nil)).Deadline(time.Second))
		r.start("r", "")
		r.deploy(recipe.New("other", r.step("o", nil)))
		time.Sleep(time.Minute)
		expect.Between(t, "writes", disk.changes.Load(), 2, 100)
	})
}

func TestAChildIsUndoneWhoseOnlyUndoIsOfAWait(t *testing.T) {
	bubble(t, func(r *rig) {
		child := recipe.New("child", await("paid", 0).Undo(r.undo(nil)))
		r.work(recipe.New("r", each("items", child, 1), r.step("z", rejecting)))
		r.start("r", "", recipe.WithID("p"))
		time.Sleep(time.Second)
		expect.NoError(r.T, r.signal("p/items/0", "paid", "1"))
		_, err := r.wait("p")
		expect.Is(r.T, err, recipe.ErrFailed)
		r.wantCalls("z -paid")
	})
}

func TestTheUndosOfChildrenWithOneKeyTakeTurns(t *testing.T) {
	bubble(t, func(r *rig) {
		slow := r.undo(func(context.Context, *run) error {
			time.Sleep(time.Second)
			r.note("end")
			return nil
		})
		child := recipe.Of[input]("child", r.step("c", nil).Undo(slow)).Key(func(input) string { return "one" })
		r.work(recipe.New("r", each("items", child.Recipe, 3), r.step("z", rejecting)))
		_, err := r.wait(r.start("r", ""))
		expect.Is(r.T, err, recipe.ErrFailed)
		r.wantCalls("c c c z -c end -c end -c end")
	})
}

func TestNothingFollowsACancelWhileAStepOfTheFamilyStillRuns(t *testing.T) {
	for _, test := range []struct {
		name, cancel, want string
		first              func(*rig) *recipe.StepSpec
	}{
		{"undo", "a", "first stopped -first first", func(r *rig) *recipe.StepSpec { return r.undoable("first", nil) }},
		{"undo for a child", "a/children/0", "first stopped -first first", func(r *rig) *recipe.StepSpec { return r.undoable("first", nil) }},
		{"key", "a", "first stopped first", func(r *rig) *recipe.StepSpec { return r.step("first", nil) }},
	} {
		t.Run(test.name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				leaf := recipe.New("leaf", recipe.Step("stubborn", func(_ context.Context, run *run) error {
					if strings.HasPrefix(run.ID, "a/") {
						time.Sleep(10 * time.Second)
						r.note("stopped")
					}
					return nil
				}))
				child := recipe.New("child", each("leaves", leaf, 1))
				r.work(recipe.Of[input]("parent", test.first(r), each("children", child, 1)).Key(func(input) string { return "k" }).Recipe)
				r.start("parent", "{}", recipe.WithID("a"))
				next := r.start("parent", "{}")
				time.Sleep(time.Second)
				expect.NoError(r.T, r.Cancel(r.Context(), test.cancel))
				_, err := r.wait(next)
				expect.NoError(r.T, err)
				r.wantCalls(test.want)
				expect.Equal(r.T, "the leaf", r.inspect("a/children/0/leaves/0").State, recipe.Cancelled)
			})
		})
	}
}

func TestResumedRunsGoByPriority(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Queue("narrow", recipe.Limit{Concurrency: 1})
		step := recipe.Step("a", func(_ context.Context, run *run) error {
			r.note(fmt.Sprint(run.Input.N))
			return nil
		})
		r.work(recipe.Of[input]("r", step.On("narrow")).Priority(func(in input) int { return in.N }).Recipe)
		const rounds = 20
		for range rounds {
			expect.NoError(r.T, r.Pause(r.Context(), "r"))
			time.Sleep(2 * time.Second)
			for _, priority := range []int{0, 9, 0, 5} {
				r.start("r", fmt.Sprintf(`{"N": %d}`, priority))
			}
			time.Sleep(2 * time.Second)
			expect.NoError(r.T, r.Resume(r.Context(), "r"))
			time.Sleep(5 * time.Second)
		}
		r.wantCalls(strings.TrimSpace(strings.Repeat("9 5 0 0 ", rounds)))
	})
}
