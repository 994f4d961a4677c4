package bench

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
)

const graphileDir = "testdata/graphile"

func graphileInstalled() error {
	if exec.Command("node", "-e", "process.exit(parseInt(process.versions.node) >= 22 ? 0 : 1)").Run() != nil {
		return errors.New("PATH has no Node.js 22 or later")
	}
	if _, err := os.Stat(graphileDir + "/node_modules/graphile-worker"); err != nil {
		return fmt.Errorf("run npm ci --prefix bench/%s", graphileDir)
	}
	return nil
}

type graphileJobs struct {
	round *round
	node  *child
}

func graphileQueue(r *round) (queue, error) {
	cmd := exec.CommandContext(r.ctx, "node", graphileDir+"/worker.mjs", r.task.Database)
	cmd.Stderr = os.Stderr
	node, err := startChild(cmd)
	return graphileJobs{r, node}, err
}

func (g graphileJobs) fill(bodies [][]byte) error {
	_, err := g.round.admin.Exec(g.round.ctx, `SELECT count(*) FROM graphile_worker.add_jobs(ARRAY(
		SELECT ('job', json_build_object('body', convert_from(body, 'UTF8')), NULL, NULL, NULL, NULL, NULL, NULL)::graphile_worker.job_spec
		FROM unnest($1::bytea[]) body))`, bodies)
	return err
}

func (g graphileJobs) drain(jobs int) (func() error, error) {
	if err := g.node.send(jobs); err != nil {
		return nil, err
	}
	_, err := g.node.receive()
	return func() error {
		ran, err := g.node.receive()
		g.round.steps.Add(ran)
		return err
	}, err
}

// finished ends the workers' process. It relies on a job being deleted when it succeeds.
func (g graphileJobs) finished() (int, error) {
	if err := g.node.stop(); err != nil {
		return 0, err
	}
	var left int
	err := g.round.admin.QueryRow(g.round.ctx, "SELECT count(*) FROM graphile_worker.jobs").Scan(&left)
	return g.round.expectedRuns - left, err
}
