package bench

import (
	"context"
	"errors"
	"fmt"

	"github.com/ncruces/go-sqlite3"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/postgres"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/sqlite"
	"github.com/subscriber/subscriber/store"
)

// ourSQLite has SQLite itself count the commits, since no wrapper would see the embedded queue's.
func ourSQLite(r *round) *sqlite.Store {
	sqlite3.AutoExtension(func(c *sqlite3.Conn) error {
		c.CommitHook(func() bool {
			r.commits.Add(1)
			return true
		})
		return nil
	})
	return sqlite.New(r.Database)
}

// countedPostgres counts the calls that commit.
type countedPostgres struct {
	*postgres.Store
	round *round
}

func (s countedPostgres) Write(ctx context.Context, writes []store.Write) ([]error, error) {
	s.round.commits.Add(1)
	return s.Store.Write(ctx, writes)
}

func (s countedPostgres) Claim(ctx context.Context, c store.Claim) ([]store.Record, error) {
	s.round.commits.Add(1)
	return s.Store.Claim(ctx, c)
}

type ourJobs struct {
	*round
	store *sqlite.Store
	queue subscriber.Queue
}

func ourQueue(r *round) (queue, error) {
	s := ourSQLite(r)
	return ourJobs{r, s, s.Queue("jobs")}, nil
}

func (o ourJobs) fill(bodies []string) error {
	messages := make([]subscriber.Message, len(bodies))
	for i, body := range bodies {
		messages[i].Body = []byte(body)
	}
	return errors.Join(subscriber.NewClient(o.queue).SendAll(o.ctx, messages)...)
}

// drain stops the subscriber at the last job. Run then returns when every ack is committed.
func (o ourJobs) drain() error {
	ctx, stop := context.WithCancel(o.ctx)
	defer stop()
	go func() {
		<-o.lastStep
		stop()
	}()
	s := subscriber.New(o.queue, subscriber.WithStore(o.store))
	s.HandleFunc("job", nil, func(context.Context, *subscriber.Request) (subscriber.Message, error) {
		o.step()
		return subscriber.Message{}, nil
	}, subscriber.MaxConcurrency(workers))
	return s.Run(ctx)
}

// finished relies on an ack being a deletion: all are finished if none is left, due or leased.
func (o ourJobs) finished() (int, error) {
	left, err := o.store.Due(o.ctx, "")
	if len(left) > 0 {
		return 0, fmt.Errorf("messages are left on %v", left)
	}
	return jobs, err
}

type ourRuns struct {
	*round
	engine *recipe.Engine
	recipe string
}

func ourEngine(r *round, main *recipe.Recipe) (runner, error) {
	var s store.Store
	if r.postgres {
		s = countedPostgres{postgres.New(r.Database), r}
	} else {
		s = ourSQLite(r)
	}
	engine := recipe.NewEngine(s)
	engine.Add(main)
	if err := engine.Validate(); err != nil {
		return nil, err
	}
	go func() { r.must(engine.Run(r.ctx)) }()
	return ourRuns{r, engine, main.Name()}, nil
}

func ourStep(r *round, name string) *recipe.StepSpec {
	return recipe.Step(name, func(context.Context, *recipe.Run[input]) error {
		r.step()
		return nil
	})
}

func ourSteps(r *round) (runner, error) {
	var steps []*recipe.StepSpec
	for _, name := range stepNames {
		steps = append(steps, ourStep(r, name))
	}
	return ourEngine(r, recipe.New("steps", steps...))
}

func ourFanout(r *round) (runner, error) {
	child := recipe.New("child", ourStep(r, stepNames[0]))
	return ourEngine(r, recipe.New("parent", recipe.Each("children", child, func(_ context.Context, run *recipe.Run[input]) ([]input, error) {
		items := make([]input, run.Input.N)
		for n := range items {
			items[n].N = n
		}
		return items, nil
	})))
}

func (o ourRuns) start(in input) (func() error, error) {
	id, err := o.engine.Start(o.ctx, o.recipe, in)
	return func() error {
		_, err := o.engine.Wait(o.ctx, id)
		return err
	}, err
}

func (o ourRuns) finished() (int, error) {
	counts, err := o.engine.Counts(o.ctx)
	return counts[recipe.Done], err
}
