package proc

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"
)

const (
	// Silence is how long an output may be quiet after its command has exited before it
	// counts as ended. A child of the command may hold the pipe open for ever.
	Silence = 3 * time.Second
	// linger lets a helper such as tee pass on the end of an output that nobody awaits.
	linger = 100 * time.Millisecond
	// pipeCapacity is the most that a pipe can hold.
	pipeCapacity = 1 << 20
)

var buffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// An Output copies a pipe of a process to a writer.
type Output struct {
	pipe   *os.File
	copied chan struct{}

	mu        sync.Mutex
	to        io.Writer
	lastWrite time.Time
}

// Copy starts copying, and closes the pipe at its end. Errors of w are ignored:
// a command must not block or die because its output is not wanted.
func Copy(w io.Writer, pipe *os.File) *Output {
	o := &Output{pipe: pipe, to: w, copied: make(chan struct{})}
	go o.run()
	return o
}

func (o *Output) run() {
	buf := buffers.Get().(*[32 << 10]byte)
	defer buffers.Put(buf)
	var err error
	for err == nil {
		var n int
		n, err = o.pipe.Read(buf[:])
		o.write(buf[:n])
	}
	// After a cut, a background child has the pipe, and would die of a write to a closed one.
	if errors.Is(err, os.ErrDeadlineExceeded) && !o.handOver(buf[:]) {
		close(o.copied)
		_ = o.pipe.SetReadDeadline(time.Time{})
		_, _ = io.Copy(io.Discard, o.pipe)
		_ = o.pipe.Close()
		return
	}
	_ = o.pipe.Close()
	close(o.copied)
}

// handOver copies what the pipe holds, and reports whether another process has taken over reading it.
func (o *Output) handOver(buf []byte) bool {
	for total := 0; total < pipeCapacity; {
		n := readNow(o.pipe, buf)
		if n == 0 {
			break
		}
		o.write(buf[:n])
		total += n
	}
	return discardElsewhere(o.pipe)
}

func (o *Output) write(p []byte) {
	if len(p) == 0 {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	_, _ = o.to.Write(p)
	o.lastWrite = time.Now()
}

// Await waits until the outputs of an exited process have ended, or have all been silent
// for [Silence]. It reports false if they were still being written after ctx ended.
func Await(ctx context.Context, outputs ...*Output) bool {
	lastWrite := time.Now()
	var ended time.Time // when ctx did
	for _, o := range outputs {
		for !o.endsWithin(linger) {
			for _, other := range outputs {
				lastWrite = other.writtenAfter(lastWrite)
			}
			switch {
			case time.Since(lastWrite) >= Silence:
				return true
			case ended.IsZero() && ctx.Err() != nil:
				ended = time.Now()
			case !ended.IsZero() && lastWrite.After(ended):
				return false
			}
		}
	}
	return true
}

// writtenAfter returns the time of the last write if that is later than t, or else t.
func (o *Output) writtenAfter(t time.Time) time.Time {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.lastWrite.After(t) {
		return o.lastWrite
	}
	return t
}

func (o *Output) endsWithin(d time.Duration) bool {
	select {
	case <-o.copied:
		return true
	case <-time.After(d):
		return false
	}
}

// Finish returns when all that an exited process itself wrote is copied, and
// nothing more will be. It does not wait for children that the process left behind.
func Finish(outputs ...*Output) {
	deadline := time.Now().Add(linger)
	for _, o := range outputs {
		if o.pipe.SetReadDeadline(deadline) == nil {
			<-o.copied
		} else if !o.endsWithin(time.Second) { // Windows has no deadlines on pipes
			o.mu.Lock()
			o.to = io.Discard
			o.mu.Unlock()
		}
	}
}
