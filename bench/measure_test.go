package bench

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// plainPasses is how many passes give the rate that a held transaction is compared with.
const plainPasses = 3

// A pass is the work that a round times. Only a round with a held transaction repeats it.
type pass struct {
	runs, steps   int // that it finishes
	work          func() error
	before, after func() error // off the clock; either may be nil
}

// play sets the round's result, and checks what the system did.
func (r *round) play(s system, p pass) (err error) {
	if r.workload.held {
		r.result, err = r.timeHeld(p)
	} else {
		r.result, err = r.time(p)
	}
	if err != nil {
		return err
	}
	return r.verify(s)
}

func (r *round) verify(s system) error {
	finished, err := s.finished()
	if steps := int(r.steps.Load()); err == nil && (steps != r.expectedSteps || finished != r.expectedRuns) {
		err = fmt.Errorf("%d of %d steps ran, and %d of %d runs finished", steps, r.expectedSteps, finished, r.expectedRuns)
	}
	return err
}

func (r *round) time(p pass) (result, error) {
	measured := result{Steps: p.steps}
	r.expectedRuns += p.runs
	r.expectedSteps += p.steps
	r.lastStepNumber.Store(int64(r.expectedSteps))
	if p.before != nil {
		if err := p.before(); err != nil {
			return measured, err
		}
	}
	runtime.GC()
	if r.task.Profile != "" {
		f, err := os.Create(r.task.Profile)
		if err != nil {
			return measured, err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return measured, err
		}
	}
	commits := r.commits()
	cpu := r.serverCPU()
	start := time.Now()
	err := p.work()
	measured.Time = time.Since(start)
	measured.ServerCPU = r.serverCPU().since(cpu)
	measured.Commits = r.commits() - commits
	pprof.StopCPUProfile()
	if err != nil {
		return measured, err
	}
	measured.PeakBytes, err = peakMemory()
	if err == nil && p.after != nil {
		err = p.after()
	}
	return measured, err
}

// timeHeld repeats a pass while a transaction keeps PostgreSQL from removing
// dead rows. The result is the median of the passes that end in the last quarter of that time.
func (r *round) timeHeld(p pass) (result, error) {
	var plain, held []result
	for range plainPasses {
		measured, err := r.time(p)
		if err != nil {
			return measured, err
		}
		plain = append(plain, measured)
	}
	tx, err := r.admin.BeginTx(r.ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	if err != nil {
		return result{}, err
	}
	if _, err := tx.Exec(r.ctx, "SELECT pg_current_xact_id()"); err != nil {
		return result{}, err
	}
	for start := time.Now(); len(held) == 0 || time.Since(start) < r.task.Hold; {
		measured, err := r.time(p)
		if err != nil {
			return measured, err
		}
		if time.Since(start) >= r.task.Hold*3/4 {
			held = append(held, measured)
		}
	}
	measured := median(held)
	measured.Baseline = median(plain).Time
	return measured, tx.Rollback(r.ctx)
}

func median(results []result) result {
	byTime := func(a, b result) int { return cmp.Compare(a.Time, b.Time) }
	return slices.SortedFunc(slices.Values(results), byTime)[len(results)/2]
}

// peakMemory avoids getrusage, whose maximum a child inherits from its parent.
func peakMemory() (int64, error) {
	if runtime.GOOS != "linux" {
		return 0, nil
	}
	status, readErr := os.ReadFile("/proc/self/status")
	_, value, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes int64
	_, err := fmt.Sscan(value, &kibibytes)
	return kibibytes << 10, errors.Join(readErr, err)
}
