package proc

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"
)

const (
	// linger lets a helper such as tee pass on the last output of a command that has exited.
	linger = 100 * time.Millisecond
	// pipeCapacity is the most that a pipe can hold.
	pipeCapacity = 1 << 20
)

var buffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// An Output copies a pipe of a process to a writer.
type Output struct {
	pipe   *os.File
	copied chan struct{}

	mu sync.Mutex
	to io.Writer
}

// Copy starts copying, and closes the pipe at its end. Errors of w are ignored:
// a command must not block or die because its output is not wanted.
func Copy(w io.Writer, pipe *os.File) *Output {
	o := &Output{pipe: pipe, to: w, copied: make(chan struct{})}
	go o.run()
	return o
}

func (o *Output) run() {
	defer o.pipe.Close()
	buf := buffers.Get().(*[32 << 10]byte)
	defer buffers.Put(buf)
	var err error
	for err == nil {
		var n int
		n, err = o.pipe.Read(buf[:])
		o.write(buf[:n])
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		close(o.copied)
		return
	}
	for total, n := 0, 1; n > 0 && total < pipeCapacity; total += n {
		n = readNow(o.pipe, buf[:])
		o.write(buf[:n])
	}
	// A background child has the pipe, and would die of a write to a closed one.
	handedOver := discardElsewhere(o.pipe)
	if close(o.copied); !handedOver {
		_ = o.pipe.SetReadDeadline(time.Time{})
		_, _ = io.Copy(io.Discard, o.pipe)
	}
}

func (o *Output) write(p []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	_, _ = o.to.Write(p)
}

// Finish returns when all that an exited process wrote is copied. It does not
// wait for children that the process left behind.
func Finish(outputs ...*Output) {
	deadline := time.Now().Add(linger)
	for _, o := range outputs {
		if o.pipe.SetReadDeadline(deadline) == nil {
			<-o.copied
			continue
		}
		select { // the pipe has ended, or this is Windows
		case <-o.copied:
		case <-time.After(time.Second):
			o.mu.Lock()
			o.to = io.Discard
			o.mu.Unlock()
		}
	}
}
