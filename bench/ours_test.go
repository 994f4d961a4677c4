package bench

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/ncruces/go-sqlite3"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/postgres"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/sqlite"
	"github.com/subscriber/subscriber/store"
)

type storeWithQueues interface {
	store.Store
	Queue(name string) subscriber.Queue
}

// ourStore has SQLite itself count the commits.
func ourStore(r *round) storeWithQueues {
	if r.workload.postgres {
		return postgres.New(r.task.Database)
	}
	var commits atomic.Int64
	r.commits = commits.Load
	sqlite3.AutoExtension(func(c *sqlite3.Conn) error {
		c.CommitHook(func() bool {
			commits.Add(1)
			return true
		})
		return nil
	})
	return sqlite.New(r.task.Database)
}

type ourJobs struct {
	round *round
	store store.Store
	queue subscriber.Queue
}

func ourQueue(r *round) (queue, error) {
	s := ourStore(r)
	return ourJobs{r, s, s.Queue("jobs")}, nil
}

func (o ourJobs) fill(bodies [][]byte) error {
	messages := make([]subscriber.Message, len(bodies))
	for i, body := range bodies {
		messages[i].Body = body
	}
	return errors.Join(subscriber.NewClient(o.queue).SendAll(o.round.ctx, messages)...)
}

// drain stops the subscriber at the last job. Run then returns when every ack is committed.
func (o ourJobs) drain(int) (func() error, error) {
	ctx, stop := context.WithCancel(o.round.ctx)
	defer stop()
	go func() {
		<-o.round.lastStep
		stop()
	}()
	s := subscriber.New(o.queue, subscriber.WithStore(o.store))
	s.HandleFunc("job", nil, func(context.Context, *subscriber.Request) (subscriber.Message, error) {
		o.round.step()
		return subscriber.Message{}, nil
	}, subscriber.MaxConcurrency(concurrency))
	return nothing, s.Run(ctx)
}

// finished relies on an ack being a deletion: all are finished if none is left, due or leased.
func (o ourJobs) finished() (int, error) {
	left, err := o.store.Backlogs(o.round.ctx, "")
	if len(left) > 0 {
		return 0, fmt.Errorf("messages are left: %v", left)
	}
	return o.round.expectedRuns, err
}

type ourRuns struct {
	round  *round
	engine *recipe.Engine
	recipe string
}

func newOurRuns(r *round, main *recipe.Recipe) (ourRuns, error) {
	engine := recipe.NewEngine(ourStore(r))
	engine.Workers = concurrency
	engine.Add(main)
	return ourRuns{r, engine, main.Name()}, engine.Validate()
}

func (o ourRuns) run() {
	go func() { o.round.must(o.engine.Run(o.round.ctx)) }()
}

func ourEngine(r *round, main *recipe.Recipe) (runner, error) {
	runs, err := newOurRuns(r, main)
	if err != nil {
		return nil, err
	}
	runs.run()
	return runs, nil
}

func ourStep(r *round, name string) *recipe.StepSpec {
	return recipe.Step(name, func(_ context.Context, run *recipe.Run[input]) error {
		r.step()
		if r.workload.outputBytes > 0 {
			run.Append(r.output())
		}
		return nil
	})
}

func ourStepsRecipe(r *round) *recipe.Recipe {
	var steps []*recipe.StepSpec
	for _, name := range r.stepNames() {
		steps = append(steps, ourStep(r, name))
	}
	return recipe.New("steps", steps...)
}

func ourSteps(r *round) (runner, error) { return ourEngine(r, ourStepsRecipe(r)) }

func ourFanout(r *round) (runner, error) {
	child := recipe.New("child", ourStep(r, "step"))
	return ourEngine(r, recipe.New("parent", recipe.Each("children", child, func(_ context.Context, run *recipe.Run[input]) ([]input, error) {
		items := make([]input, run.Input.N)
		for n := range items {
			items[n].N = n
		}
		return items, nil
	})))
}

func (o ourRuns) start(in input) (func() error, error) {
	id, err := o.engine.Start(o.round.ctx, o.recipe, in)
	least := len(in.Text) + o.round.workload.steps*o.round.workload.outputBytes
	return func() error {
		status, err := o.engine.Wait(o.round.ctx, id)
		if err == nil && len(status.Message) < least {
			err = fmt.Errorf("a run ended with %d bytes, of at least %d", len(status.Message), least)
		}
		return err
	}, err
}

func (o ourRuns) finished() (int, error) {
	counts, err := o.engine.Counts(o.round.ctx)
	return counts[recipe.Done], err
}
