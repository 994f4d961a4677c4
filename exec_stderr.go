package subscriber

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"sync"

	"github.com/subscriber/subscriber/internal/mask"
	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/text"
)

const (
	// More than a response shows is kept, so that a secret at the cut is still whole when it is masked.
	stderrKept = 2 * outcome.MaxCause
	// One attempt may fill neither the log's disk nor its own time with logging.
	stderrLines, stderrBytes = 10_000, 4 << 20
)

// A stderrLog logs a command's standard error by the line, and keeps its end.
type stderrLog struct {
	mu           sync.Mutex
	ctx          context.Context
	req          *Request
	masker       *mask.Masker // made on first need
	line, tail   []byte
	lines, bytes int
}

func loggerOf(req *Request) *slog.Logger { return cmp.Or(req.Log, slog.Default()) }

func (s *stderrLog) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tail = append(s.tail, p...); len(s.tail) > 2*stderrKept {
		s.tail = append(s.tail[:0], s.tail[len(s.tail)-stderrKept:]...)
	}
	for part := range bytes.Lines(p) {
		if s.full() {
			break
		}
		if s.line = append(s.line, part...); part[len(part)-1] == '\n' || len(s.line) >= stderrKept {
			s.flush()
		}
	}
	return len(p), nil
}

func (s *stderrLog) full() bool { return s.lines >= stderrLines || s.bytes >= stderrBytes }

func (s *stderrLog) flush() {
	if line := bytes.TrimRight(s.line, "\r\n"); len(line) > 0 {
		loggerOf(s.req).InfoContext(s.ctx, "command stderr", "stderr", s.mask(line))
		if s.lines, s.bytes = s.lines+1, s.bytes+len(line); s.full() {
			loggerOf(s.req).WarnContext(s.ctx, "the rest of the command's stderr is not logged")
		}
	}
	s.line = s.line[:0]
}

// mask hides the request's own credentials, which a script that traces itself would print.
func (s *stderrLog) mask(output []byte) string {
	if len(output) == 0 {
		return ""
	}
	if s.masker == nil {
		s.masker = new(mask.OfHeaders(s.req.Headers))
	}
	return s.masker.Text(string(output))
}

// finish logs an unfinished line and returns the end of the output.
func (s *stderrLog) finish() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flush()
	return text.Tail(s.mask(s.tail), stderrKept)
}

// restart turns to the next message of a persistent command.
func (s *stderrLog) restart(ctx context.Context, req *Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flush()
	s.ctx, s.req, s.masker, s.tail, s.lines, s.bytes = ctx, req, nil, s.tail[:0], 0, 0
}
