package subscriber

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/subscriber/subscriber/internal/envelope"
	"github.com/subscriber/subscriber/internal/header"
	"github.com/subscriber/subscriber/internal/proc"
	"github.com/subscriber/subscriber/internal/retry"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/internal/wake"
)

// A pool has the idle processes of a persistent command.
type pool struct {
	mu     sync.Mutex
	idle   []*worker
	deaths int // in a row
}

// A worker is one process of a persistent command.
type worker struct {
	*proc.Process
	stderr *stderrLog
	copied *proc.Output
	limit  atomic.Int64
	lines  chan line // closed at the end of the output

	used   bool // it has answered before
	unread bool // it had read none of the latest message when it ended or spoke
}

// A line's reader discards its spool.
type line struct {
	*proc.Spool
	more bool // other output came with it
}

// Stop ends the idle processes of a persistent command, as [Subscriber.Run]
// does before it returns. The Exec can still be used.
func (e *Exec) Stop() {
	e.pool.mu.Lock()
	idle := e.pool.idle
	e.pool.idle = nil
	e.pool.mu.Unlock()
	var wg sync.WaitGroup
	for _, w := range idle {
		wg.Go(func() { w.stop(time.Second) })
	}
	wg.Wait()
}

func (e *Exec) converse(ctx context.Context, req *Request) (Message, error) {
	request, err := json.Marshal(struct {
		ID      string            `json:"id"`
		Headers map[string]string `json:"headers"`
		envelope.Envelope
		Env map[string]string `json:"env"`
	}{req.ID, header.Clone(req.Headers), envelope.Wrap(nil, req.Body), attemptEnv(ctx, req)})
	if err != nil {
		return Message{}, err
	}
	request = append(request, '\n')
	for {
		w, err := e.worker(ctx, req)
		if err != nil {
			return Message{}, notStarted(err)
		}
		result, healthy, err := w.ask(ctx, req, request)
		// A process that ended or spoke before it read this message did so over its last one.
		if !healthy && w.used && w.unread && ctx.Err() == nil {
			continue
		}
		e.pool.put(w, healthy)
		return result, err
	}
}

func (p *pool) put(w *worker, healthy bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.deaths++; healthy {
		w.used, p.idle, p.deaths = true, append(p.idle, w), 0
	}
}

// worker returns an idle process, or starts one.
func (e *Exec) worker(ctx context.Context, req *Request) (*worker, error) {
	w, deaths := e.pool.take()
	for ; w != nil; w, deaths = e.pool.take() {
		select {
		case l, spoke := <-w.lines: // it has ended, or spoken out of turn
			if spoke {
				l.Discard()
			}
			loggerOf(req).WarnContext(ctx, "replacing a persistent command that exited or printed while idle")
			w.stop(0)
		default:
			w.stderr.restart(ctx, req)
			return w, nil
		}
	}
	if deaths > 1 {
		pause := retry.Calls.Delay(deaths - 1)
		if deadline, ok := ctx.Deadline(); ok {
			pause = min(pause, time.Until(deadline)/4) // the message needs its time too
		}
		if !wake.Sleep(ctx, pause) {
			return nil, context.Cause(ctx)
		}
	}
	p, err := proc.Start(e.Command, e.Dir, e.baseEnv)
	if err != nil {
		return nil, err
	}
	w = &worker{Process: p, stderr: &stderrLog{ctx: ctx, req: req}, lines: make(chan line, 1)}
	w.limit.Store(defaultMaxOutput)
	w.copied = proc.Copy(w.stderr, p.Stderr)
	go w.read()
	return w, nil
}

func (p *pool) take() (w *worker, deaths int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := len(p.idle); n > 0 {
		w, p.idle = p.idle[n-1], p.idle[:n-1]
	}
	return w, p.deaths
}

func (w *worker) read() {
	defer close(w.lines)
	for r := bufio.NewReader(w.Stdout); ; {
		if _, err := r.Peek(1); err != nil {
			return
		}
		spool := &proc.Spool{Limit: int(w.limit.Load())}
		for err := bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull) && spool.Size <= spool.Limit; {
			var part []byte
			part, err = r.ReadSlice('\n')
			_, _ = spool.Write(part)
		}
		if w.lines <- (line{spool, r.Buffered() > 0}); spool.Size > spool.Limit {
			return
		}
	}
}

// ask passes one message. A worker that is not healthy afterwards has been stopped.
func (w *worker) ask(ctx context.Context, req *Request, request []byte) (_ Message, healthy bool, _ error) {
	limit := cmp.Or(req.MaxOutput, defaultMaxOutput)
	w.limit.Store(int64(limit + min(5*limit, defaultMaxOutput) + 64<<10)) // with room for escapes and headers

	// The process may answer, or die, before it has read everything.
	written, n := make(chan struct{}), 0
	go func() {
		n, _ = w.Stdin.Write(request)
		close(written)
	}()

	var l line
	answered := false
	select {
	case l, answered = <-w.lines:
	case <-w.Exited:
		select { // a child may keep the pipe open
		case l, answered = <-w.lines:
		case <-time.After(time.Second):
		}
	case <-ctx.Done():
		return Message{}, false, &ExitError{Code: -1, Stderr: w.stop(0), Cause: context.Cause(ctx)}
	}
	select {
	case <-written:
		w.unread = w.Unread() >= n
	case <-time.After(time.Second): // its input is full
		w.unread = false
	}
	if !answered {
		stderr := w.stop(time.Second)
		exit := exitError(w.State, stderr)
		exit.Cause = fmt.Errorf("the persistent command exited without an answer (%v)", w.State)
		return Message{}, false, exit
	}
	defer l.Discard()
	if l.Size > l.Limit {
		return Message{}, false, outputTooLarge(limit, w.stop(0))
	}
	printed, err := l.Bytes(proc.Admit(ctx))
	if err != nil {
		w.stop(0)
		return Message{}, false, err
	}
	result, failure, err := parseAnswer(printed, req.ID)
	if err == nil && (l.more || w.unread) {
		err = errors.New("more than one line for a message")
	}
	if err != nil {
		cause := fmt.Errorf("the persistent command broke the protocol: %w; it printed %q", err, text.Shorten(string(printed[:min(len(printed), 4096)]), 200))
		return Message{}, false, &ExitError{Code: -1, Stderr: w.stop(0), Cause: cause}
	}
	select {
	case <-written:
		return result, true, failure
	default:
		return Message{}, false, &ExitError{Code: -1, Stderr: w.stop(0), Cause: errors.New("the persistent command answered before it had read the message")}
	}
}

func parseAnswer(printed []byte, id string) (result Message, failure, err error) {
	var answer struct {
		ID       *string
		Headers  map[string]string
		Body     json.RawMessage
		Encoding string `json:"body_encoding"`
		Error    *string
		ExitCode int `json:"exit_code"`
	}
	switch err := json.Unmarshal(printed, &answer); {
	case err != nil:
		return result, nil, fmt.Errorf("want a JSON object on one line: %w", err)
	case answer.ID != nil && *answer.ID != id:
		return result, nil, errors.New("the id is another message's")
	case answer.Error != nil:
		return result, &ExitError{Code: cmp.Or(answer.ExitCode, 1), Stderr: text.Tail(*answer.Error, stderrKept)}, nil
	case answer.Body == nil:
		return result, nil, errors.New(`want "body" or "error"`)
	}
	e := envelope.Envelope{Encoding: answer.Encoding}
	if json.Unmarshal(answer.Body, &e.Body) != nil {
		return Message{Headers: answer.Headers, Body: answer.Body}, nil, nil // any other JSON value stands for itself
	}
	body, err := e.Bytes()
	return Message{Headers: answer.Headers, Body: body}, nil, err
}

// stop ends the process, after some patience for it to exit by itself, and returns the end of its stderr.
func (w *worker) stop(patience time.Duration) string {
	_ = w.Stdin.Close()
	select {
	case <-w.Exited:
	case <-time.After(patience):
	}
	w.Stop()
	_ = w.Stdout.Close()
	go func() {
		for l := range w.lines { // lets read return
			l.Discard()
		}
	}()
	proc.Finish(w.copied)
	return w.stderr.finish()
}
