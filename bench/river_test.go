package bench

import (
	"context"
	"database/sql"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/riverqueue/river/rivertype"
)

const riverConnections = 20

type riverJob struct {
	Text   string `json:"text,omitempty"`
	Binary []byte `json:"binary,omitempty"`
}

func (riverJob) Kind() string { return "job" }

type riverRun input

func (riverRun) Kind() string { return "run" }

type riverSystem[Tx any] struct {
	round    *round
	client   *river.Client[Tx]
	workers  *river.Workers
	transact func(context.Context, func(Tx) error) error
	ends     sync.Map // from a job's ID to a channel that is closed when its end is committed
}

// riverOnEither is a riverSystem without its type of transaction.
type riverOnEither interface {
	queue
	runSteps(lone bool) (runner, error)
}

func riverQueue(r *round) (queue, error) { return openRiver(r, 2*time.Millisecond) }

func riverSteps(r *round) (runner, error) {
	s, err := openRiver(r, 20*time.Millisecond)
	if err != nil {
		return nil, err
	}
	return s.runSteps(false)
}

func riverLatency(r *round) (runner, error) {
	s, err := openRiver(r, river.FetchCooldownMin)
	if err != nil {
		return nil, err
	}
	return s.runSteps(true)
}

func openRiver(r *round, cooldown time.Duration) (riverOnEither, error) {
	if r.workload.postgres {
		pool, err := peerPostgres(r, riverConnections)
		if err != nil {
			return nil, err
		}
		return newRiver(r, riverpgxv5.New(pool), cooldown, func(ctx context.Context, do func(pgx.Tx) error) error {
			return pgx.BeginFunc(ctx, pool, do)
		})
	}
	db, err := peerSQLite(r)
	if err != nil {
		return nil, err
	}
	return newRiver(r, riversqlite.New(db), cooldown, func(ctx context.Context, do func(*sql.Tx) error) error {
		return transactSQL(ctx, db, do)
	})
}

func newRiver[Tx any](r *round, driver riverdriver.Driver[Tx], cooldown time.Duration, transact func(context.Context, func(Tx) error) error) (riverOnEither, error) {
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: slog.Default()})
	if err != nil {
		return nil, err
	}
	if _, err := migrator.Migrate(r.ctx, rivermigrate.DirectionUp, nil); err != nil {
		return nil, err
	}
	s := &riverSystem[Tx]{round: r, workers: river.NewWorkers(), transact: transact}
	river.AddWorker(s.workers, river.WorkFunc(func(context.Context, *river.Job[riverJob]) error {
		r.step()
		return nil
	}))
	s.client, err = river.NewClient(driver, &river.Config{
		FetchCooldown:     cooldown,
		FetchPollInterval: cooldown, // on SQLite a notification can take 50 ms
		Logger:            slog.Default(),
		Queues:            map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: concurrency}},
		Workers:           s.workers,
	})
	return s, err
}

// work runs the client until the last step of a pass, and reports each job whose
// end is committed. Stopping flushes the last batch of completions, which could
// otherwise wait for 250 ms.
func (s *riverSystem[Tx]) work(completed func(id int64)) {
	r := s.round
	events, _ := s.client.SubscribeConfig(&river.SubscribeConfig{ChanSize: r.count + 1, Kinds: []river.EventKind{river.EventKindJobCompleted}})
	r.must(s.client.Start(r.ctx))
	var stopping sync.WaitGroup
	stopping.Go(func() {
		<-r.lastStep
		r.must(s.client.Stop(r.ctx))
	})
	for event := range events {
		completed(event.Job.ID)
	}
	stopping.Wait()
}

func (s *riverSystem[Tx]) finished() (n int, _ error) {
	for params := river.NewJobListParams().States(rivertype.JobStateCompleted).First(5000); ; {
		page, err := s.client.JobList(s.round.ctx, params)
		if err != nil || len(page.Jobs) == 0 {
			return n, err
		}
		n += len(page.Jobs)
		params = params.After(page.LastCursor)
	}
}

func (s *riverSystem[Tx]) fill(bodies [][]byte) error {
	params := make([]river.InsertManyParams, len(bodies))
	for i, body := range bodies {
		if s.round.workload.binary {
			params[i].Args = riverJob{Binary: body}
		} else {
			params[i].Args = riverJob{Text: string(body)}
		}
	}
	_, err := s.client.InsertManyFast(s.round.ctx, params)
	return err
}

func (s *riverSystem[Tx]) drain(jobs int) (func() error, error) {
	drained := make(chan struct{})
	var working sync.WaitGroup
	working.Go(func() {
		s.work(func(int64) {
			jobs--
			if jobs == 0 {
				close(drained)
			}
		})
	})
	<-drained
	return func() error {
		working.Wait()
		return nil
	}, nil
}

// runSteps starts the workers. Each step but the last commits a checkpoint, which
// ResumableStep alone would not. The job's completion records the last: in
// River's batches, which is cheaper, or for a lone run at once, which is sooner.
func (s *riverSystem[Tx]) runSteps(lone bool) (runner, error) {
	names := s.round.stepNames()
	river.AddWorker(s.workers, river.WorkFunc(func(ctx context.Context, job *river.Job[riverRun]) error {
		for i, name := range names {
			river.ResumableStep(ctx, name, nil, func(ctx context.Context) error {
				s.round.step()
				switch {
				case i < len(names)-1:
					return s.commit(ctx, job, river.ResumableSetStepTx[riverdriver.Driver[Tx], Tx, riverRun])
				case lone:
					s.round.must(s.commit(ctx, job, river.JobCompleteTx[riverdriver.Driver[Tx], Tx, riverRun]))
					close(s.end(job.ID))
				}
				return nil
			})
		}
		return nil
	}))
	if lone {
		return s, s.client.Start(s.round.ctx)
	}
	go func() {
		for {
			s.work(func(id int64) { close(s.end(id)) })
		}
	}()
	return s, nil
}

func (s *riverSystem[Tx]) commit(ctx context.Context, job *river.Job[riverRun], write func(context.Context, Tx, *river.Job[riverRun]) (*river.Job[riverRun], error)) error {
	return s.transact(ctx, func(tx Tx) error {
		_, err := write(ctx, tx, job)
		return err
	})
}

func (s *riverSystem[Tx]) end(id int64) chan struct{} {
	c, _ := s.ends.LoadOrStore(id, make(chan struct{}))
	return c.(chan struct{})
}

func (s *riverSystem[Tx]) start(in input) (func() error, error) {
	inserted, err := s.client.Insert(s.round.ctx, riverRun(in), nil)
	return func() error {
		<-s.end(inserted.Job.ID)
		return nil
	}, err
}
