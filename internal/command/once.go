package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/subscriber/subscriber/internal/attempt"
	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/proc"
	"github.com/subscriber/subscriber/queue"
)

// runOnce starts the program for one message, and leaves the place.
func (c *Command) runOnce(ctx context.Context, place *proc.Place, in *attempt.Input) (queue.Message, error) {
	defer place.Leave()
	p, err := c.startFor(ctx, in)
	if err != nil {
		return queue.Message{}, err
	}
	defer p.Stdin.Close()

	stderr := c.transcript(ctx, in, "stderr")
	stdout := c.transcript(ctx, in, "")
	result := &proc.Spool{Limit: in.MaxOutput}
	defer result.Discard()
	var toStdout io.Writer = stdout
	switch in.Output {
	case attempt.Returned:
		toStdout = io.MultiWriter(stdout, result)
	case attempt.Logged:
		stdout.Stream = "stdout"
	}
	outCopy := proc.Copy(toStdout, p.Stdout)
	errCopy := proc.Copy(stderr, p.Stderr)

	cause := await(ctx, p, in.Output, outCopy, errCopy)
	proc.Finish(outCopy, errCopy)
	lastWords := stderr.End()
	switch {
	case cause != nil:
		return queue.Message{}, &outcome.ExitError{Code: -1, Stderr: lastWords, Stdout: stdout.End(), Cause: cause}
	case !p.State.Success():
		exit := c.exitError(p.State, lastWords)
		exit.Stdout = stdout.End()
		failure := asShortage(place, exit)
		if errors.Is(failure, outcome.ErrShortage) {
			p.Stop() // the children that it did start would run beside the next try
		}
		return queue.Message{}, failure
	case result.TooLarge():
		return queue.Message{}, tooLarge(in, lastWords)
	case in.Output == attempt.Logged:
		stdout.End()
	}
	body, err := result.Bytes(proc.OutputCheck(ctx))
	return queue.Message{Body: body}, err
}

func (c *Command) startFor(ctx context.Context, in *attempt.Input) (*proc.Process, error) {
	env, err := environment(ctx, c.env, in)
	if err != nil {
		return nil, outcome.Reject(&outcome.ExitError{Code: -1, Cause: err})
	}
	p, err := proc.StartWith(c.spec.Argv, c.spec.Dir, env, in.Message.Body)
	if errors.Is(err, syscall.E2BIG) {
		cause := fmt.Errorf("the headers cannot be passed to a command: together they are %w", queue.ErrTooLarge)
		return nil, outcome.Reject(&outcome.ExitError{Code: -1, Cause: cause})
	}
	if err != nil {
		return nil, c.startFailure(err)
	}
	return p, nil
}

// await waits for the program, and then for the outputs that anyone reads, which may
// still be passing through a filter. If it has to stop the program, it returns why.
func await(ctx context.Context, p *proc.Process, use attempt.Use, stdout, stderr *proc.Output) error {
	select {
	case <-p.Exited:
	case <-ctx.Done():
		p.Stop()
		return context.Cause(ctx)
	}
	switch {
	case !p.State.Success():
		proc.Await(ctx, stdout, stderr)
	case use != attempt.Unread:
		if whole := proc.Await(ctx, stdout); !whole && use == attempt.Returned {
			p.Stop()
			return fmt.Errorf("%w: the command exited, but a process that it left behind kept writing to its stdout; redirect that one's output", context.Cause(ctx))
		}
	}
	return nil
}
