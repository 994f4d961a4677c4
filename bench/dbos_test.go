package bench

import (
	"context"
	"database/sql"
	"log/slog"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	_ "github.com/dbos-inc/dbos-transact-golang/dbos/driver/sqlite"
)

const (
	dbosConnections = 20 // its default
	dbosPolling     = 20 * time.Millisecond
)

type dbosSystem struct {
	round    *round
	dbos     dbos.Context
	sqlite   *sql.DB
	workflow dbos.Workflow[input, bool]
}

// openDBOS passes its own connections, since DBOS would set synchronous=NORMAL.
func openDBOS(r *round) (d *dbosSystem, err error) {
	config := dbos.Config{AppName: "bench", ApplicationVersion: "1", Logger: slog.Default()}
	if r.workload.postgres {
		config.SystemDBPool, err = peerPostgres(r, dbosConnections)
	} else {
		config.SQLiteSystemDB, err = peerSQLite(r)
	}
	if err != nil {
		return nil, err
	}
	d = &dbosSystem{round: r, sqlite: config.SQLiteSystemDB}
	d.dbos, err = dbos.NewContext(r.ctx, config)
	return d, err
}

func (d *dbosSystem) list(options ...dbos.ListWorkflowsOption) (int, error) {
	found, err := dbos.ListWorkflows(d.dbos, append(options, dbos.WithFilterLoadInput(false), dbos.WithFilterLoadOutput(false))...)
	return len(found), err
}

func (d *dbosSystem) finished() (int, error) {
	return d.list(dbos.WithFilterStatus(dbos.WorkflowStatusSuccess))
}

func dbosQueue(r *round) (queue, error) {
	d, err := openDBOS(r)
	if err != nil {
		return nil, err
	}
	// A job is a workflow without a step, which saves it a commit.
	dbos.RegisterWorkflow(d.dbos, func(dbos.Context, string) (bool, error) {
		r.step()
		return true, nil
	}, dbos.WithWorkflowName("job"))
	_, err = dbos.RegisterQueue(d.dbos, "jobs", dbos.WithWorkerConcurrency(concurrency), dbos.WithQueueBasePollingInterval(dbosPolling))
	return d, err
}

func (d *dbosSystem) fill(bodies [][]byte) error {
	return transactSQL(d.round.ctx, d.sqlite, func(tx *sql.Tx) error {
		for _, body := range bodies {
			if _, err := dbos.Enqueue[bool](d.dbos, "jobs", "job", string(body), dbos.WithEnqueueTransaction(tx)); err != nil {
				return err
			}
		}
		return nil
	})
}

// drain polls only after the last job, since the handle of a queued workflow would poll throughout.
func (d *dbosSystem) drain(int) (func() error, error) {
	if err := dbos.Launch(d.dbos); err != nil {
		return nil, err
	}
	<-d.round.lastStep
	for {
		pending, err := d.list(dbos.WithFilterStatus(dbos.WorkflowStatusPending), dbos.WithFilterLimit(1))
		if pending == 0 || err != nil {
			return nothing, err
		}
		time.Sleep(2 * time.Millisecond)
	}
}

func dbosSteps(r *round) (runner, error) {
	d, err := openDBOS(r)
	if err != nil {
		return nil, err
	}
	names := r.stepNames()
	return d.launch(func(ctx dbos.Context, _ input) (bool, error) {
		for _, name := range names {
			if err := d.runStep(ctx, name); err != nil {
				return false, err
			}
		}
		return true, nil
	})
}

func dbosFanout(r *round) (runner, error) {
	d, err := openDBOS(r)
	if err != nil {
		return nil, err
	}
	child := func(ctx dbos.Context, _ input) (bool, error) { return true, d.runStep(ctx, "step") }
	dbos.RegisterWorkflow(d.dbos, child)
	return d.launch(func(ctx dbos.Context, in input) (_ bool, err error) {
		handles := make([]dbos.WorkflowHandle[bool], in.N)
		for n := range handles {
			handles[n], err = dbos.RunWorkflow(ctx, child, input{N: n})
			if err != nil {
				return false, err
			}
		}
		for _, handle := range handles {
			if _, err := handle.GetResult(); err != nil {
				return false, err
			}
		}
		return true, nil
	})
}

func (d *dbosSystem) launch(workflow dbos.Workflow[input, bool]) (runner, error) {
	d.workflow = workflow
	dbos.RegisterWorkflow(d.dbos, workflow)
	return d, dbos.Launch(d.dbos)
}

func (d *dbosSystem) runStep(ctx dbos.Context, name string) error {
	if d.round.workload.outputBytes > 0 {
		return dbosStep(ctx, d.round, name, d.round.output())
	}
	return dbosStep(ctx, d.round, name, true)
}

func dbosStep[T any](ctx dbos.Context, r *round, name string, result T) error {
	_, err := dbos.RunAsStep(ctx, func(context.Context) (T, error) {
		r.step()
		return result, nil
	}, dbos.WithStepName(name))
	return err
}

// start uses no queue, so the run begins at once and its result comes over a channel.
func (d *dbosSystem) start(in input) (func() error, error) {
	handle, err := dbos.RunWorkflow(d.dbos, d.workflow, in)
	return func() error {
		_, err := handle.GetResult()
		return err
	}, err
}
