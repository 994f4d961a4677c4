package attempt

import (
	"bytes"
	"context"
	"log/slog"
	"slices"
	"sync"

	"github.com/subscriber/subscriber/internal/mask"
	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/text"
)

const (
	// TailSize is how much of the end of an output a failure keeps.
	TailSize = 2 * outcome.MaxCause
	// maxSecret is the overlap at each cut, so that a secret across it is masked whole.
	maxSecret = 4096
	maxLine   = 16 << 10

	// These limit what one attempt logs, so that it neither fills the disk nor times out on logging.
	maxLines = 10_000
	maxBytes = 4 << 20
)

// A Transcript logs an output by the line and keeps its end, with secrets masked in both.
// It is safe for concurrent use.
type Transcript struct {
	// Source and Stream name the output in the log, such as "command" and "stderr".
	// With no Stream, nothing is logged.
	Source, Stream string
	// Secrets are masked beside the credentials among the message's headers.
	Secrets []string

	mu       sync.Mutex
	ctx      context.Context
	log      *slog.Logger
	headers  map[string]string
	previous map[string]string // the previous message's headers, whose secrets a persistent command may still print
	masker   *mask.Masker      // made on first need

	line        []byte
	tail        []byte
	linesLogged int
	bytesLogged int
}

// Begin assigns the output that follows to an attempt. It must be called before the first write.
func (t *Transcript) Begin(ctx context.Context, in *Input) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.endLine()
	t.ctx = ctx
	t.log = in.Log
	t.previous = t.headers
	t.headers = in.Message.Headers
	t.masker = nil
	t.tail = t.tail[:0]
	t.linesLogged = 0
	t.bytesLogged = 0
}

func (t *Transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	const kept = TailSize + maxSecret
	t.tail = append(t.tail, p...)
	if len(t.tail) > 2*kept {
		t.tail = append(t.tail[:0], t.tail[len(t.tail)-kept:]...)
	}
	for part := range bytes.Lines(p) {
		if t.Stream == "" || t.full() {
			break
		}
		t.line = append(t.line, part...)
		if bytes.HasSuffix(part, []byte("\n")) {
			t.endLine()
		} else if len(t.line) >= maxLine {
			masked := t.mask(t.line)
			rest := text.Tail(masked, maxSecret)
			t.logLine(masked[:len(masked)-len(rest)])
			t.line = append(t.line[:0], rest...)
		}
	}
	return len(p), nil
}

// End logs an unfinished line, and returns the end of the output.
func (t *Transcript) End() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.endLine()
	return text.Tail(t.mask(t.tail), TailSize)
}

// Mask returns other text from the same source without secrets.
func (t *Transcript) Mask(s string) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.mask([]byte(s))
}

func (t *Transcript) full() bool { return t.linesLogged >= maxLines || t.bytesLogged >= maxBytes }

func (t *Transcript) endLine() {
	t.logLine(t.mask(bytes.TrimRight(t.line, "\r\n")))
	t.line = t.line[:0]
}

func (t *Transcript) logLine(line string) {
	if line == "" || t.full() {
		return
	}
	t.log.InfoContext(t.ctx, t.Source+" "+t.Stream, t.Stream, line)
	t.linesLogged++
	t.bytesLogged += len(line)
	if t.full() {
		t.log.WarnContext(t.ctx, "the rest of the "+t.Source+"'s "+t.Stream+" is not logged")
	}
}

func (t *Transcript) mask(output []byte) string {
	if len(output) == 0 {
		return ""
	}
	if t.masker == nil {
		t.masker = new(mask.New(slices.Concat(t.Secrets, mask.InHeaders(t.headers), mask.InHeaders(t.previous))...))
	}
	return t.masker.Text(string(output))
}
