// Package command runs a program for a message: once, or as a persistent worker.
package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"time"

	"github.com/subscriber/subscriber/internal/attempt"
	"github.com/subscriber/subscriber/internal/mask"
	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/proc"
	"github.com/subscriber/subscriber/internal/timeout"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/queue"
)

const (
	// shortageWait is how long an attempt waits to start before it gives its message back.
	shortageWait = 10 * time.Second
	// shortagePause separates starts that the system refuses.
	shortagePause = 200 * time.Millisecond
)

// cannotFork matches how shells and runtimes say that they could not start a process or a thread.
var cannotFork = regexp.MustCompile(`(?i)(cannot|can't|unable to|failed to) (fork|(start|create|spawn) (new )?(native |OS )?thread)|` +
	`fork: (retry|resource temporarily)|pthread_create|spawn \S+ EAGAIN|\[Errno 11\]|fork/exec .*resource temporarily`)

// A Spec says what to run.
type Spec struct {
	Argv       []string
	Dir        string
	Env        map[string]string
	InheritEnv []string
	Persistent bool
}

// A Command runs one program. It is safe for concurrent use.
type Command struct {
	spec     Spec
	env      []string
	secrets  []string
	owner    proc.Owner
	failures failureCount
}

// New reads our environment, and starts nothing.
func New(spec Spec) *Command {
	c := &Command{spec: spec, env: baseEnvironment(spec)}
	c.secrets = mask.InVariables(c.env)
	return c
}

// Run makes an attempt. A failure of the program has an [*outcome.ExitError] in its chain.
func (c *Command) Run(ctx context.Context, in *attempt.Input) (queue.Message, error) {
	giveUp := time.Now().Add(shortageWait)
	var pause time.Duration
	if c.spec.Persistent {
		pause = c.failures.pause()
	}
	for {
		place, timed, cancel, err := c.awaitPlace(ctx, pause, giveUp)
		defer cancel()
		if err != nil {
			return queue.Message{}, err
		}
		ctx = timed

		var result queue.Message
		if c.spec.Persistent {
			result, err = c.askWorker(ctx, place, in)
		} else {
			result, err = c.runOnce(ctx, place, in)
		}
		switch {
		case errors.Is(err, errRetired):
			pause = 0
		case errors.Is(err, outcome.ErrShortage) && errors.Is(err, outcome.ErrNotStarted) && time.Now().Before(giveUp):
			pause = shortagePause
		default:
			return result, err
		}
	}
}

// Stop ends the idle workers.
func (c *Command) Stop() { c.owner.RetireIdle() }

// awaitPlace pauses, and then waits until another process may start. That time does not
// count toward the attempt's timeout. It returns the context for the rest of the attempt.
func (c *Command) awaitPlace(ctx context.Context, pause time.Duration, giveUp time.Time) (*proc.Place, context.Context, context.CancelFunc, error) {
	var place *proc.Place
	if pause == 0 {
		place = c.owner.TryTake()
	}
	if place != nil {
		return place, ctx, func() {}, nil
	}
	var err error
	ctx, cancel := timeout.Exclude(ctx, func(ctx context.Context) {
		if !wake.Sleep(ctx, pause) {
			err = notStarted(context.Cause(ctx))
			return
		}
		ctx, cancel := context.WithDeadline(ctx, giveUp)
		defer cancel()
		place, err = c.owner.Take(ctx)
		if err != nil {
			err = outcome.Shortage(err)
		}
	})
	return place, ctx, cancel, err
}

// transcript returns a transcript of one of the program's outputs. With no stream, it only keeps the end.
func (c *Command) transcript(ctx context.Context, in *attempt.Input, stream string) *attempt.Transcript {
	t := &attempt.Transcript{Source: "command", Stream: stream, Secrets: c.secrets}
	t.Begin(ctx, in)
	return t
}

// startFailure explains why the program did not start.
func (c *Command) startFailure(err error) error {
	if proc.Short(err) {
		return outcome.Shortage(notStarted(err))
	}
	if fault := Check(c.spec.Argv, c.spec.Dir); fault != nil {
		return notStarted(fault)
	}
	return notStarted(err)
}

func notStarted(err error) error {
	return &outcome.ExitError{Code: -1, Cause: fmt.Errorf("%w: %w", outcome.ErrNotStarted, err)}
}

// exitError describes a process that has ended.
func (c *Command) exitError(state *os.ProcessState, stderr string) *outcome.ExitError {
	exit := &outcome.ExitError{Code: state.ExitCode(), Stderr: stderr}
	if proc.Interrupted(state) {
		outcome.MarkInterrupted(exit)
	}
	const notFound = 127 // also from env, for an interpreter whose name ends in a carriage return
	if exit.Code == notFound {
		exit.Cause = Check(c.spec.Argv, c.spec.Dir)
	}
	if exit.Code <= 0 {
		exit.Code = -1
		exit.Cause = errors.New(state.String())
	}
	return exit
}

// asShortage replaces a program's failure with a shortage, which uses no attempt,
// if the program could not fork because other commands had used up the processes.
func asShortage(place *proc.Place, failure error) error {
	exit, ok := errors.AsType[*outcome.ExitError](failure)
	if ok && cannotFork.MatchString(exit.Stderr) && place.Crowded() {
		return outcome.Shortage(fmt.Errorf("the limit on processes left a command no room to fork: %s", exit.Error()))
	}
	return failure
}

// tooLarge is a rejection: the work is done, and doing it again would print as much.
func tooLarge(in *attempt.Input, stderr string) error {
	return outcome.Reject(&outcome.ExitError{Code: 1, Stderr: stderr, Cause: in.TooLarge()})
}
