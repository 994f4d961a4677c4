package bench

import (
	"errors"
	"fmt"
	"time"

	"github.com/subscriber/subscriber/recipe"
)

// playWorkers has one process work off a backlog of runs, and then four another.
func playWorkers(r *round, _ contestant) error {
	runs, err := newOurRuns(r, ourStepsRecipe(r))
	if err != nil {
		return err
	}
	one, err := r.time(workersPass(r, runs, 1))
	if err != nil {
		return err
	}
	err = r.play(runs, workersPass(r, runs, 4))
	r.result.Baseline = one.Time
	return err
}

func workersPass(r *round, runs ourRuns, processes int) pass {
	var workers []*child
	return pass{
		runs:  r.count,
		steps: r.count * r.workload.steps,
		before: func() (err error) {
			if err := startAll(r, runs, func([]func() error) error { return nil }); err != nil {
				return err
			}
			workers, err = startWorkers(r, processes)
			return errors.Join(err, r.analyze())
		},
		work: func() error {
			for _, w := range workers {
				if err := w.send(0); err != nil {
					return err
				}
			}
			return runs.awaitNoneRunning()
		},
		after: func() error { return stopWorkers(r, workers) },
	}
}

func startWorkers(r *round, processes int) (workers []*child, _ error) {
	t := r.task
	t.Worker = true
	for range processes {
		cmd, err := t.command(r.ctx)
		if err != nil {
			return nil, err
		}
		w, err := startChild(cmd)
		if err != nil {
			return nil, err
		}
		workers = append(workers, w)
	}
	return workers, nil
}

func stopWorkers(r *round, workers []*child) error {
	for _, w := range workers {
		if err := w.send(0); err != nil {
			return err
		}
		steps, err := w.receive()
		if err := errors.Join(err, w.stop()); err != nil {
			return err
		}
		r.steps.Add(steps)
	}
	return nil
}

func (o ourRuns) awaitNoneRunning() error {
	for {
		running, err := o.engine.Count(o.round.ctx, recipe.Filter{State: recipe.Running}, 1)
		if running == 0 || err != nil {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// work is a worker process. It begins at a line of input, and at the next says how many steps it ran.
func work(r *round) error {
	runs, err := newOurRuns(r, ourStepsRecipe(r))
	if err != nil {
		return err
	}
	if _, err := runs.finished(); err != nil { // which connects
		return err
	}
	fmt.Println(0)
	if _, err := fmt.Scanln(new(int)); err != nil {
		return err
	}
	runs.run()
	_, err = fmt.Scanln(new(int))
	fmt.Println(r.steps.Load())
	return err
}
