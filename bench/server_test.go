package bench

import (
	"fmt"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// watchPostgres opens the benchmark's own connections to the server.
func (r *round) watchPostgres() (err error) {
	r.admin, err = pgxpool.New(r.ctx, r.task.Direct)
	r.durable = func() error { return postgresDurable(r.ctx, r.admin) }
	// Only a transaction that writes gets an ID.
	r.commits = func() (next int64) {
		r.must(r.admin.QueryRow(r.ctx, "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint").Scan(&next))
		return next
	}
	return err
}

// analyze gives the planner the statistics that a backlog of some age would have.
func (r *round) analyze() error {
	if r.admin == nil {
		return nil
	}
	_, err := r.admin.Exec(r.ctx, "ANALYZE")
	return err
}

// cpuTimes has the processor time that each of some processes has used.
type cpuTimes map[int]time.Duration

// serverCPU reads the times of PostgreSQL's processes. It finds none unless this is Linux.
func (r *round) serverCPU() cpuTimes {
	if r.admin == nil {
		return nil
	}
	rows, err := r.admin.Query(r.ctx, "SELECT pid FROM pg_stat_activity")
	r.must(err)
	pids, err := pgx.CollectRows(rows, pgx.RowTo[int])
	r.must(err)
	times := cpuTimes{}
	for _, pid := range pids {
		// A process may have ended, or be just ending.
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/schedstat", pid))
		var used time.Duration
		if _, err := fmt.Sscan(string(stat), &used); err == nil {
			times[pid] = used
		}
	}
	return times
}

func (t cpuTimes) since(earlier cpuTimes) (sum time.Duration) {
	for pid, used := range t {
		sum += used - earlier[pid]
	}
	return sum
}
