// Package logwriter keeps a slow, stalled or closed log reader from holding up work.
package logwriter

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/subscriber/subscriber/internal/wake"
)

const (
	// maxBuffered is how far the reader may fall behind before lines are dropped.
	maxBuffered = 16 << 20
	// chunkSize is the most that a pipe takes in one piece, unmixed with other writers' lines.
	chunkSize = 4096
	// noticeInterval spaces the reports of dropped lines while the reader stays behind.
	noticeInterval = 5 * time.Second

	// Close gives up on a reader that takes nothing for closeStall, and on any after closeTimeout.
	closeStall   = 2 * time.Second
	closeTimeout = 15 * time.Second
)

// A Writer passes lines to their destination in the background. It is safe for concurrent use.
type Writer struct {
	destination io.Writer
	logger      *slog.Logger
	notices     slog.Handler // writes to the destination directly

	queued   wake.Bell
	progress wake.Bell
	done     chan struct{}

	mu       sync.Mutex
	chunks   [][]byte // each holds whole writes
	buffered int
	dropped  int // lines, not yet reported
	closed   bool
}

// New returns a writer to destination, which must be closed. newHandler gives the log's format.
func New(destination io.Writer, newHandler func(io.Writer) slog.Handler) *Writer {
	w := &Writer{
		destination: destination,
		notices:     newHandler(destination),
		queued:      wake.NewBell(),
		progress:    wake.NewBell(),
		done:        make(chan struct{}),
	}
	w.logger = slog.New(newHandler(w))
	go w.run()
	return w
}

// Logger returns a logger that writes to w.
func (w *Writer) Logger() *slog.Logger { return w.logger }

// Write never waits or fails. It keeps or drops p as a whole.
func (w *Writer) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed || w.buffered+len(p) > maxBuffered {
		w.dropped += countLines(p)
		return len(p), nil
	}
	last := len(w.chunks) - 1
	if last >= 0 && len(w.chunks[last])+len(p) <= chunkSize {
		w.chunks[last] = append(w.chunks[last], p...)
	} else {
		w.chunks = append(w.chunks, bytes.Clone(p))
	}
	w.buffered += len(p)
	w.queued.Ring()
	return len(p), nil
}

// Close waits until the reader has everything, unless it is stalled or very slow.
func (w *Writer) Close() error {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	w.queued.Ring()

	timeout := time.After(closeTimeout)
	for {
		select {
		case <-w.progress:
		case <-w.done:
			return nil
		case <-time.After(closeStall):
			return nil
		case <-timeout:
			return nil
		}
	}
}

func (w *Writer) run() {
	defer close(w.done)
	var lastNotice time.Time
	for {
		chunk, ok := w.next()
		if !ok {
			return
		}
		err := w.deliver(chunk)

		w.mu.Lock()
		w.buffered -= len(chunk)
		if err != nil {
			w.dropped += countLines(chunk)
		}
		dropped := w.dropped
		caughtUp := w.buffered == 0
		w.mu.Unlock()

		if err == nil && dropped > 0 && (caughtUp || time.Since(lastNotice) >= noticeInterval) {
			w.reportDropped(dropped)
			lastNotice = time.Now()
		}
	}
}

// next waits for a chunk. It reports false when the writer is closed and empty.
func (w *Writer) next() ([]byte, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.chunks) == 0 {
		if w.closed {
			return nil, false
		}
		w.mu.Unlock()
		<-w.queued
		w.mu.Lock()
	}
	chunk := w.chunks[0]
	w.chunks[0] = nil
	w.chunks = w.chunks[1:]
	return chunk, true
}

func (w *Writer) deliver(chunk []byte) error {
	defer w.progress.Ring()
	_, err := w.destination.Write(chunk)
	return err
}

func (w *Writer) reportDropped(lines int) {
	notice := slog.NewRecord(time.Now(), slog.LevelWarn, "log lines were dropped because the log's reader did not take them", 0)
	notice.AddAttrs(slog.Int("dropped", lines))
	if w.notices.Handle(context.Background(), notice) != nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.dropped -= lines
}

func countLines(p []byte) int { return max(bytes.Count(p, []byte("\n")), 1) }

// SurviveClosedPipe makes a write to a closed standard output or error fail, where it would
// end the program. It catches SIGPIPE rather than ignoring it, which commands would inherit.
func SurviveClosedPipe() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }
