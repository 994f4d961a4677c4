package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	taskVariable = "BENCH_TASK"
	roundTimeout = 3 * time.Minute
)

// A task tells a child process which round to play.
type task struct {
	Workload, Contestant string
	Database             string // a path or a PostgreSQL URL, for the contestant
	Direct               string // the URL without any delay, for the benchmark's own queries
	Scale                float64
	Hold                 time.Duration
	Profile              string
	Worker               bool // whether it is to be one of a round's worker processes
}

// command returns a copy of this program that does the task.
func (t task) command(ctx context.Context) (*exec.Cmd, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(t)
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, program)
	// DBOS's variables could connect it to its cloud.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "DBOS") })
	cmd.Env = append(cmd.Env, taskVariable+"="+string(encoded))
	cmd.Stderr = os.Stderr
	return cmd, nil
}

// A result is a child process's answer.
type result struct {
	Steps     int // or jobs, in that time
	Time      time.Duration
	Baseline  time.Duration // of the same work without the held transaction, or with one worker
	Syncs     time.Duration // that the disk alone takes for the commits of a lone run
	Commits   int64
	PeakBytes int64
	ServerCPU time.Duration
}

// A round is one contestant doing one workload. What it opens ends with the process.
type round struct {
	task     task
	workload workload
	count    int // the workload's, scaled
	result   result

	ctx     context.Context
	noise   *noise
	admin   *pgxpool.Pool // nil if the database is embedded
	durable func() error  // checks the contestant's settings
	commits func() int64  // counts the write transactions so far

	expectedRuns, expectedSteps int
	steps, lastStepNumber       atomic.Int64
	lastStep                    chan struct{} // gets a value at the last step of each timed pass
}

func TestMain(m *testing.M) {
	encoded, child := os.LookupEnv(taskVariable)
	if !child {
		os.Exit(m.Run())
	}
	slog.SetLogLoggerLevel(slog.LevelWarn)
	r := &round{ctx: context.Background(), lastStep: make(chan struct{}, 1), durable: nothing, commits: func() int64 { return 0 }}
	r.must(json.Unmarshal([]byte(encoded), &r.task))
	r.workload = workloads[slices.IndexFunc(workloads, func(w workload) bool { return w.name == r.task.Workload })]
	r.count = r.scaled(r.workload.count)
	r.noise = newNoise(r.workload)
	limit := time.Duration(max(r.task.Scale, 1))*roundTimeout + r.task.Hold
	time.AfterFunc(limit, func() { r.must(fmt.Errorf("not done after %v and %d steps", limit, r.steps.Load())) })
	if r.task.Worker {
		r.must(work(r))
		return
	}
	if r.workload.postgres {
		r.must(r.watchPostgres())
	}
	r.must(r.workload.kind.play(r, contestants[r.task.Contestant]))
	r.must(r.durable())
	r.must(json.NewEncoder(os.Stdout).Encode(r.result))
}

func (r *round) scaled(n int) int { return max(int(float64(n)*r.task.Scale), 1) }

// must fails the round, from any goroutine, if there is an error.
func (r *round) must(err error) {
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s, %s: %v\n", r.task.Workload, r.task.Contestant, err)
		os.Exit(1)
	}
}

// step is all the work of every job and step.
func (r *round) step() {
	if r.steps.Add(1) == r.lastStepNumber.Load() {
		select {
		case r.lastStep <- struct{}{}:
		default: // the contestant has no use for it
		}
	}
}

func (r *round) output() output {
	return output{Type: "output", Text: r.noise.take(r.workload.outputBytes)}
}

func (r *round) stepNames() (names []string) {
	for n := range r.workload.steps {
		names = append(names, fmt.Sprint("step", n))
	}
	return names
}
