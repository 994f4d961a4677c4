package command_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/subscriber/subscriber/internal/attempt"
	"github.com/subscriber/subscriber/internal/command"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/proc"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/internal/timeout"
	"github.com/subscriber/subscriber/subscribertest"
)

// rerun returns a process of its own for the test, since limits apply to a whole process.
func rerun(t *testing.T, value string) *exec.Cmd {
	program := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v")
	program.Env = append(os.Environ(), "RERUN="+value)
	return program
}

// alone reports whether this is the test's own process. If not, it runs that.
func alone(t *testing.T) bool {
	if os.Getenv("RERUN") != "" {
		return true
	}
	t.Parallel()
	output, err := rerun(t, "1").CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	if strings.Contains(string(output), "--- SKIP") {
		t.Skipf("%s", output)
	}
	return false
}

func limit(t *testing.T, resource int, to uint64) {
	expect.NoError(t, syscall.Setrlimit(resource, &syscall.Rlimit{Cur: to, Max: to}))
}

func shell(script string) command.Spec {
	return command.Spec{Argv: []string{"sh", "-c", script}, Dir: "/"}
}

// run makes attempts as a subscriber does: again after a shortage, which uses none.
func run(ctx context.Context, c *command.Command) (string, error) {
	for {
		ctx, cancel := timeout.With(ctx, time.Minute, outcome.ErrTimedOut)
		result, err := c.Run(ctx, &attempt.Input{ID: "id", Log: slog.New(slog.DiscardHandler), MaxOutput: 1000})
		cancel()
		if !errors.Is(err, outcome.ErrShortage) {
			return string(result.Body), err
		}
	}
}

func runMany(t *testing.T, n int, commands ...*command.Command) {
	var runs sync.WaitGroup
	for i := range n {
		runs.Go(func() {
			if got, err := run(t.Context(), commands[i%len(commands)]); err != nil || got != "done" {
				t.Errorf("got %q and error %v", got, err)
			}
		})
	}
	runs.Wait()
}

func TestFewDescriptorsOnlySlowTheWork(t *testing.T) {
	if !alone(t) {
		return
	}
	limit(t, syscall.RLIMIT_NOFILE, 128)
	ctx, stop := context.WithCancel(t.Context())
	var reported atomic.Bool
	var daemon sync.WaitGroup
	daemon.Go(func() {
		for ctx.Err() == nil {
			if _, err := os.ReadFile(os.DevNull); err != nil {
				t.Errorf("commands starved the daemon: %v", err)
			}
			if proc.Shortage() != nil {
				reported.Store(true)
			}
			time.Sleep(5 * time.Millisecond)
		}
	})
	runMany(t, 64, command.New(shell("sleep 0.3; printf done")))
	stop()
	daemon.Wait()
	expect.Equal(t, "shortage reported", reported.Load(), true)
}

func TestIdleWorkersMakeRoom(t *testing.T) {
	if !alone(t) {
		return
	}
	limit(t, syscall.RLIMIT_NOFILE, 64)
	spec := shell(`while read -r line; do sleep 0.05; echo "${line%%,*}"',"body":"done"}'; done`)
	spec.Persistent = true
	first, second := command.New(spec), command.New(spec)
	defer first.Stop()
	defer second.Stop()
	runMany(t, 20, first)
	runMany(t, 1, command.New(shell("printf done")))
	runMany(t, 20, first, second)
}

func TestWaitingToStartUsesNoTime(t *testing.T) {
	if !alone(t) {
		return
	}
	limit(t, syscall.RLIMIT_NOFILE, 64)
	var hoard []*os.File
	for f, err := os.Open(os.DevNull); err == nil; f, err = os.Open(os.DevNull) {
		hoard = append(hoard, f)
	}
	ctx, cancel := timeout.With(t.Context(), 4*time.Second, outcome.ErrTimedOut)
	defer cancel()
	context.AfterFunc(ctx, func() {
		for _, f := range hoard {
			f.Close()
		}
	})
	result, err := command.New(shell("printf done")).Run(ctx, &attempt.Input{Log: slog.Default(), MaxOutput: 1000})
	expect.NoError(t, err)
	expect.Equal(t, "result", string(result.Body), "done")
}

func TestFewProcessesOnlySlowTheWork(t *testing.T) {
	if !alone(t) {
		return
	}
	limit(t, unix.RLIMIT_NPROC, 160)
	if syscall.Setuid(1<<30+os.Getpid()) != nil {
		t.Skip("only root can become a user that has no other processes")
	}
	runMany(t, 100, command.New(shell("sleep 0.1 | cat | cat; printf done")))
	// These need more than the room that is set aside for each.
	runMany(t, 24, command.New(shell("for i in $(seq 25); do sleep 0.3 & done; wait; printf done")))
}

func TestRunningCommandsHoldNoThreads(t *testing.T) {
	if !alone(t) {
		return
	}
	handle, err := unix.PidfdOpen(os.Getpid(), unix.PIDFD_NONBLOCK)
	if err != nil {
		t.Skip("this kernel has no handles for processes: ", err)
	}
	unix.Close(handle)
	threads := pprof.Lookup("threadcreate")
	before := threads.Count()
	runMany(t, 200, command.New(shell("sleep 2; printf done")))
	expect.Between(t, "threads created", threads.Count()-before, 0, 60+runtime.GOMAXPROCS(0))
}

func TestCommandsDieWithUs(t *testing.T) {
	if file := os.Getenv("RERUN"); file != "" {
		_, _ = run(t.Context(), command.New(shell("sleep 60 & sleep 0.5; echo $$ $! >"+file+"; wait")))
		return
	}
	t.Parallel()
	file := filepath.Join(t.TempDir(), "pids")
	program := rerun(t, file)
	expect.NoError(t, program.Start())
	var pids []string
	subscribertest.Eventually(t, "the command runs", func() bool {
		content, _ := os.ReadFile(file)
		pids = strings.Fields(string(content))
		return len(pids) == 2
	})
	expect.NoError(t, program.Process.Kill())
	_ = program.Wait()
	for _, word := range pids {
		pid, _ := strconv.Atoi(word)
		subscribertest.Eventually(t, "process "+word+" is gone", func() bool { return !testenv.Alive(pid) })
	}
}
