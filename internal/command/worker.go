package command

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"sync/atomic"
	"time"

	"github.com/subscriber/subscriber/internal/attempt"
	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/proc"
	"github.com/subscriber/subscriber/queue"
)

// exitPatience is how long a worker may take to exit by itself, or to take the rest of its input.
const exitPatience = time.Second

// A worker is one process of a persistent command. One goroutine uses it at a time.
type worker struct {
	command *Command
	place   *proc.Place
	process *proc.Process
	stderr  *attempt.Transcript
	errCopy *proc.Output
	strays  *attempt.Transcript // the lines of stdout that are no answer
	ids     recentIDs

	maxLine     atomic.Int64
	listener    atomic.Pointer[listener] // nil while the worker is idle
	stdoutEnded chan struct{}            // closed at the end of stdout

	hasAnswered bool
	stopped     bool
}

// A listener takes the lines of stdout during one question, and discards their spools.
type listener struct {
	lines chan *proc.Spool
	gone  chan struct{}
}

func (c *Command) startWorker(ctx context.Context, place *proc.Place, in *attempt.Input) (*worker, error) {
	p, err := proc.Start(c.spec.Argv, c.spec.Dir, c.env)
	if err != nil {
		return nil, c.startFailure(err)
	}
	w := &worker{
		command:     c,
		place:       place,
		process:     p,
		stderr:      c.transcript(ctx, in, "stderr"),
		strays:      c.transcript(ctx, in, "stdout"),
		ids:         recentIDs{seed: maphash.MakeSeed()},
		stdoutEnded: make(chan struct{}),
	}
	w.maxLine.Store(attempt.DefaultMaxOutput)
	w.errCopy = proc.Copy(w.stderr, p.Stderr)
	go w.read()
	return w, nil
}

// read passes on each line of stdout, until that ends or has a line that is too long.
func (w *worker) read() {
	defer close(w.stdoutEnded)
	stdout := bufio.NewReader(w.process.Stdout)
	for {
		if _, err := stdout.Peek(1); err != nil {
			return
		}
		line := &proc.Spool{Limit: int(w.maxLine.Load())}
		for more := true; more && !line.TooLarge(); {
			part, err := stdout.ReadSlice('\n')
			_, _ = line.Write(part)
			more = errors.Is(err, bufio.ErrBufferFull)
		}
		if !w.offer(line) {
			if !line.TooLarge() {
				_, _ = io.Copy(w.strays, line.Reader())
			}
			line.Discard()
		}
		if line.TooLarge() {
			return
		}
	}
}

func (w *worker) offer(line *proc.Spool) (taken bool) {
	l := w.listener.Load()
	if l == nil {
		return false
	}
	select {
	case l.lines <- line:
		return true
	case <-l.gone:
		return false
	}
}

func (w *worker) hasEnded() bool {
	select {
	case <-w.stdoutEnded:
	case <-w.process.Exited:
	default:
		return false
	}
	return true
}

// ask passes one message and waits for its answer. It stops a worker that cannot take another.
func (w *worker) ask(ctx context.Context, in *attempt.Input) (queue.Message, error) {
	if w.hasAnswered {
		w.stderr.Begin(ctx, in)
		w.strays.Begin(ctx, in)
	}
	// A line needs room for escapes and headers.
	w.maxLine.Store(int64(in.MaxOutput + min(5*in.MaxOutput, attempt.DefaultMaxOutput) + 64<<10))
	l := &listener{lines: make(chan *proc.Spool), gone: make(chan struct{})}
	w.listener.Store(l)

	// The process may answer, or die, before it has read everything.
	id := w.ids.next(in.ID)
	question := encodeQuestion(ctx, id, in)
	written := make(chan int, 1)
	go func() {
		n, _ := w.process.Stdin.Write(question)
		written <- n
	}()

	a, err := w.listen(ctx, l, id)
	w.listener.Store(nil)
	close(l.gone)
	switch {
	case errors.Is(err, io.EOF):
		return queue.Message{}, w.explainEnd(written)
	case errors.Is(err, errLineTooLong):
		return queue.Message{}, tooLarge(in, w.stop(0))
	case err != nil && ctx.Err() != nil:
		return queue.Message{}, &outcome.ExitError{Code: -1, Stderr: w.stop(0), Cause: err}
	case err != nil:
		w.stop(0)
		return queue.Message{}, err
	}

	w.hasAnswered = true
	select {
	case <-written:
	case <-time.After(exitPatience): // the next question would follow half of this one
		w.stop(0)
	}
	return a.result(w.stderr.Mask)
}

var errLineTooLong = errors.New("the line is too long")

// listen returns the first line that answers id, and logs the others. It returns io.EOF if the worker ends first.
func (w *worker) listen(ctx context.Context, l *listener, id string) (*answer, error) {
	nearest := noID
	exited := w.process.Exited
	var silence <-chan time.Time // after the exit, since a child may keep the pipe open
	for {
		select {
		case line := <-l.lines:
			a, likeness, err := w.examine(ctx, line, id)
			if err != nil || likeness == isAnswer {
				return a, err
			}
			nearest = max(nearest, likeness)
			if silence != nil {
				silence = time.After(proc.Silence)
			}
		case <-exited:
			exited = nil
			silence = time.After(proc.Silence)
		case <-silence:
			return nil, io.EOF
		case <-w.stdoutEnded:
			return nil, io.EOF
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %s", context.Cause(ctx), nearest.describe())
		}
	}
}

func (w *worker) examine(ctx context.Context, line *proc.Spool, id string) (*answer, likeness, error) {
	defer line.Discard()
	if line.TooLarge() {
		return nil, noID, errLineTooLong
	}
	printed, err := line.Bytes(proc.OutputCheck(ctx))
	if err != nil {
		return nil, noID, err
	}
	a, likeness := parseLine(printed, id)
	if likeness != isAnswer {
		_, _ = w.strays.Write(printed)
	}
	return a, likeness, nil
}

// explainEnd stops a worker whose output has ended with no answer. written yields how much of the question it was sent.
func (w *worker) explainEnd(written <-chan int) error {
	unread := false
	select {
	case n := <-written:
		unread = w.process.Unread() >= n
	case <-time.After(exitPatience): // its input is full
	}
	if unread && w.hasAnswered {
		w.stop(0)
		return errRetired
	}
	w.endInput(exitPatience)
	select {
	case <-w.process.Exited: // the end of its stderr may still be passing through a program such as tee
		ctx, cancel := context.WithTimeout(context.Background(), proc.Silence)
		defer cancel()
		proc.Await(ctx, w.errCopy)
	default:
	}
	stderr := w.stop(0)
	exit := w.command.exitError(w.process.State, stderr)
	if exit.Cause == nil || exit.Code < 0 {
		exit.Cause = fmt.Errorf("the persistent command exited without an answer (%v)", w.process.State)
	}
	return exit
}

// Retire implements [proc.Tenant].
func (w *worker) Retire() {
	w.stop(exitPatience)
	w.place.Leave()
}

// endInput asks the process to exit, and waits a while for that.
func (w *worker) endInput(patience time.Duration) {
	_ = w.process.Stdin.Close()
	select {
	case <-w.process.Exited:
	case <-time.After(patience):
	}
}

// stop gives the process this long to exit by itself, then ends it, and returns the end of its stderr.
func (w *worker) stop(patience time.Duration) string {
	w.stopped = true
	w.endInput(patience)
	w.process.Stop()
	_ = w.process.Stdout.Close()
	proc.Finish(w.errCopy)
	w.strays.End()
	return w.stderr.End()
}
