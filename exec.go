package subscriber

import (
	"context"
	"errors"
	"sync"

	"github.com/subscriber/subscriber/internal/command"
	"github.com/subscriber/subscriber/internal/runner"
)

// Exec is a [Handler] that runs a command, without a shell. The body is its
// standard input, the headers are SIMPLEMQ_HEADER_* and MQ_HEADER_* variables,
// its standard output is the result, and its standard error is logged as it comes.
//
// The command has its own process group, which gets SIGTERM when the context
// ends and SIGKILL 3 s later. Of our environment it sees only PATH, HOME, USER,
// LANG, LC_*, TZ, TMPDIR and what InheritEnv names. Variables and headers that
// are named like credentials are masked in what it logs and in its failures.
//
// When descriptors, processes or memory are short, the command waits to start,
// which uses neither an attempt nor its timeout.
//
// An Exec must not be copied or changed after its first use.
type Exec struct {
	Command    []string
	Dir        string            // the working directory; a relative command is found from there
	Env        map[string]string // more variables
	InheritEnv []string          // names, or patterns such as "AWS_*", to pass on from our environment

	// ExitCodes gives exit codes a meaning. Any other but 0 is a plain failure.
	ExitCodes ExitCodes

	// LogOutput logs the standard output, and leaves the result empty.
	LogOutput bool

	// Persistent keeps the command running, one process for each message that
	// is handled at a time. It reads a JSON object from each line of its input,
	// with id, headers, body, body_encoding and env, and answers with a line of
	// {"id": …, "body": …} or {"id": …, "error": …, "exit_code": …}.
	Persistent bool

	once    sync.Once
	command *command.Command
}

// ExitCodes maps exit codes to outcomes. A nil field means that no code has that outcome.
type ExitCodes struct {
	Reject        *int `json:"reject"`        // as [Reject]
	Retry         *int `json:"retry"`         // as [RetryAfter] with the usual backoff
	Unrecoverable *int `json:"unrecoverable"` // as [Unrecoverable]
	NoResponse    *int `json:"-"`             // as [ErrNoResponse]
}

// Check reports a directory or a program that does not exist, or a script that cannot run.
func (e *Exec) Check(context.Context) error { return command.Check(e.Command, e.Dir) }

// Handle implements [Handler]. A failure of the command has an [*ExitError] in its chain.
func (e *Exec) Handle(ctx context.Context, req *Request) (Message, error) {
	if len(e.Command) == 0 {
		return Message{}, e.Check(ctx)
	}
	runner.DescribeCommand(ctx, e.Command[0])
	in := inputOf(req, e.LogOutput)
	result, err := e.prepared().Run(ctx, in)

	code := 0
	if exit, ok := errors.AsType[*ExitError](err); ok && exit.Cause == nil {
		code = exit.Code
	} else if err != nil {
		return Message{}, err
	}
	is := func(named *int) bool { return named != nil && *named == code }
	switch {
	case is(e.ExitCodes.NoResponse):
		in.Log.InfoContext(ctx, "response suppressed", "exit_code", code)
		return Message{}, ErrNoResponse
	case err == nil:
		return result, nil
	case is(e.ExitCodes.Reject):
		return Message{}, Reject(err)
	case is(e.ExitCodes.Unrecoverable):
		return Message{}, Unrecoverable(err)
	case is(e.ExitCodes.Retry):
		return Message{}, RetryAfter(0, err)
	}
	return Message{}, err
}

// Stop ends the idle processes of a persistent command, as [Subscriber.Run]
// does before it returns. The Exec can still be used.
func (e *Exec) Stop() { e.prepared().Stop() }

func (e *Exec) prepared() *command.Command {
	e.once.Do(func() {
		e.command = command.New(command.Spec{Argv: e.Command, Dir: e.Dir, Env: e.Env, InheritEnv: e.InheritEnv, Persistent: e.Persistent})
	})
	return e.command
}
