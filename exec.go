package subscriber

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/proc"
	"github.com/subscriber/subscriber/internal/runner"
)

const defaultMaxOutput = 16 << 20

// Exec is a [Handler] that runs a command, without a shell. The body is its
// standard input, the headers are SIMPLEMQ_HEADER_* variables, its standard
// output is the result, and its standard error is logged as it comes.
//
// The command has its own process group, which gets SIGTERM when the context
// ends and SIGKILL 3 s later. Of our environment it sees only PATH, HOME, USER,
// LANG, LC_*, TZ, TMPDIR and what InheritEnv names.
//
// An Exec must not be copied or changed after its first use.
type Exec struct {
	Command    []string
	Dir        string            // the working directory; a relative command is found from there
	Env        map[string]string // more variables
	InheritEnv []string          // names, or patterns such as "AWS_*", to pass on from our environment

	// ExitCodes gives exit codes a meaning. Any other but 0 is a plain failure.
	ExitCodes ExitCodes

	// Persistent keeps the command running, one process for each message that
	// is handled at a time. It reads a JSON object from each line of its input,
	// with id, headers, body, body_encoding and env, and answers with a line of
	// {"body": …} or {"error": …, "exit_code": …}.
	Persistent bool

	once    sync.Once
	baseEnv []string
	pool    pool
}

// ExitCodes maps exit codes to outcomes. A nil field means that no code has that outcome.
type ExitCodes struct {
	Reject        *int `json:"reject"`        // as [Reject]
	Retry         *int `json:"retry"`         // as [RetryAfter] with the usual backoff
	Unrecoverable *int `json:"unrecoverable"` // as [Unrecoverable]
	NoResponse    *int `json:"-"`             // as [ErrNoResponse]
}

// Check reports a command or directory that does not exist.
func (e *Exec) Check(context.Context) error {
	if len(e.Command) == 0 {
		return errors.New("the command is empty")
	}
	if e.Dir != "" {
		if info, err := os.Stat(e.Dir); err != nil {
			return fmt.Errorf("dir: %w", err)
		} else if !info.IsDir() {
			return fmt.Errorf("dir: %s is not a directory", e.Dir)
		}
	}
	program := e.Command[0]
	if e.Dir != "" && filepath.Base(program) != program && !filepath.IsAbs(program) {
		program = e.Dir + string(filepath.Separator) + program
	}
	if _, err := exec.LookPath(program); err != nil {
		return fmt.Errorf("command: %w", err)
	}
	return nil
}

// Handle implements [Handler]. A failure has an [*ExitError] in its chain.
func (e *Exec) Handle(ctx context.Context, req *Request) (result Message, err error) {
	if len(e.Command) == 0 {
		return Message{}, e.Check(ctx)
	}
	runner.DescribeCommand(ctx, e.Command[0])
	e.once.Do(e.prepareEnv)
	if e.Persistent {
		result, err = e.converse(ctx, req)
	} else {
		result, err = e.runOnce(ctx, req)
	}
	return result, e.judge(ctx, req, err)
}

// judge turns a named exit code into its outcome.
func (e *Exec) judge(ctx context.Context, req *Request, err error) error {
	code := 0
	if exit, ok := errors.AsType[*ExitError](err); ok && exit.Cause == nil {
		code = exit.Code
	} else if err != nil {
		return err
	}
	named := func(c *int) bool { return c != nil && *c == code }
	switch {
	case named(e.ExitCodes.NoResponse):
		loggerOf(req).InfoContext(ctx, "response suppressed", "exit_code", code)
		return ErrNoResponse
	case err == nil:
		return nil
	case named(e.ExitCodes.Reject):
		return Reject(err)
	case named(e.ExitCodes.Unrecoverable):
		return Unrecoverable(err)
	case named(e.ExitCodes.Retry):
		return RetryAfter(0, err)
	}
	return err
}

func (e *Exec) runOnce(ctx context.Context, req *Request) (Message, error) {
	env, err := e.environment(ctx, req)
	if err != nil {
		return Message{}, Reject(&ExitError{Code: -1, Cause: err})
	}
	p, err := proc.StartWith(e.Command, e.Dir, env, req.Body)
	if errors.Is(err, syscall.E2BIG) {
		return Message{}, Reject(&ExitError{Code: -1, Cause: fmt.Errorf("the headers cannot be passed to a command: together they are %w", ErrTooLarge)})
	} else if err != nil {
		return Message{}, notStarted(err)
	}
	defer p.Stdin.Close()

	spool := &proc.Spool{Limit: cmp.Or(req.MaxOutput, defaultMaxOutput)}
	defer spool.Discard()
	var stdout io.Writer = spool
	if req.NoReply {
		stdout = io.Discard
	}
	stderr := &stderrLog{ctx: ctx, req: req}
	outputs := []*proc.Output{proc.Copy(stdout, p.Stdout), proc.Copy(stderr, p.Stderr)}

	var cause error
	select {
	case <-p.Exited:
	case <-ctx.Done():
		cause = context.Cause(ctx)
		p.Stop()
	}
	proc.Finish(outputs...)
	tail := stderr.finish()

	switch {
	case cause != nil:
		return Message{}, &ExitError{Code: -1, Stderr: tail, Cause: cause}
	case !p.State.Success():
		return Message{}, exitError(p.State, tail)
	case spool.Size > spool.Limit:
		return Message{}, outputTooLarge(spool.Limit, tail)
	}
	body, err := spool.Bytes(proc.Admit(ctx))
	return Message{Body: body}, err
}

func notStarted(err error) error {
	return &ExitError{Code: -1, Cause: fmt.Errorf("%w: %w", outcome.ErrNotStarted, err)}
}

func exitError(state *os.ProcessState, stderr string) *ExitError {
	exit := &ExitError{Code: state.ExitCode(), Stderr: stderr}
	if proc.Interrupted(state) {
		outcome.MarkInterrupted(exit)
	}
	if exit.Code <= 0 {
		exit.Code = -1
		exit.Cause = errors.New(state.String())
	}
	return exit
}

// outputTooLarge is a rejection: the work is done, and doing it again would print as much.
func outputTooLarge(limit int, stderr string) error {
	return Reject(&ExitError{Code: 1, Stderr: stderr, Cause: fmt.Errorf("the output is %w: the limit is %d bytes", ErrTooLarge, limit)})
}
