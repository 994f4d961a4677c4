package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

const (
	taskVariable = "BENCH_TASK"
	roundTimeout = 3 * time.Minute
)

// A task tells a child process which round to play.
type task struct {
	Workload, Contestant string
	Database             string // a SQLite file or a PostgreSQL URL
	Profile              string
}

// A result is a child process's answer.
type result struct {
	Time           time.Duration
	CommitsPerStep float64
	PeakBytes      int64
}

// A round is one contestant doing one workload. What it opens ends with the process.
type round struct {
	task
	result
	ctx      context.Context
	postgres bool
	durable  func() error // checks the connections that a peer was given

	steps, commits atomic.Int64
	expected       int64
	lastStep       chan struct{} // closed by the last of the expected steps
}

func TestMain(m *testing.M) {
	encoded, child := os.LookupEnv(taskVariable)
	if !child {
		os.Exit(m.Run())
	}
	slog.SetLogLoggerLevel(slog.LevelWarn)
	r := &round{ctx: context.Background(), lastStep: make(chan struct{})}
	r.must(json.Unmarshal([]byte(encoded), &r.task))
	time.AfterFunc(roundTimeout, func() { r.must(fmt.Errorf("not done after %v and %d steps", roundTimeout, r.steps.Load())) })
	w := workloads[slices.IndexFunc(workloads, func(w workload) bool { return w.name == r.Workload })]
	r.postgres, r.expected = w.postgres, w.steps
	r.must(w.play(r, contestants[r.Contestant]))
	if r.Contestant != us {
		r.must(r.durable())
	}
	r.must(json.NewEncoder(os.Stdout).Encode(r.result))
}

// must fails the round, from any goroutine, if there is an error.
func (r *round) must(err error) {
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s, %s: %v\n", r.Workload, r.Contestant, err)
		os.Exit(1)
	}
}

// step is all the work of every job and step.
func (r *round) step() {
	if r.steps.Add(1) == r.expected {
		close(r.lastStep)
	}
}

// measure times work, and checks that it left the system with this many finished runs.
func (r *round) measure(s system, runs int, work func() error) error {
	runtime.GC()
	if r.Profile != "" {
		f, err := os.Create(r.Profile)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
	}
	stepsBefore, commitsBefore, start := r.steps.Load(), r.commits.Load(), time.Now()
	err := work()
	r.Time = time.Since(start)
	steps, commits := r.steps.Load(), r.commits.Load()
	pprof.StopCPUProfile()
	if err != nil {
		return err
	}
	r.CommitsPerStep = float64(commits-commitsBefore) / float64(steps-stepsBefore)
	if r.PeakBytes, err = peakMemory(); err != nil {
		return err
	}
	finished, err := s.finished()
	if err == nil && (steps != r.expected || finished != runs) {
		err = fmt.Errorf("%d of %d steps ran, and %d of %d runs finished", steps, r.expected, finished, runs)
	}
	return err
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
