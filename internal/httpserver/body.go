package httpserver

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/subscriber/subscriber/internal/httpauth"
)

const (
	// budgetBytes bounds the large bodies that the whole process works on at a time.
	budgetBytes = 32 << 20
	// freeBytes of each body need no share of the budget, so small requests never wait.
	freeBytes = 16 << 10
	// unknownLength is the share of a body that does not declare its length.
	unknownLength = 4 << 20
	budgetTimeout = time.Minute
	// maxBodies bounds the requests with a body, of which one HTTP/2 connection has many.
	maxBodies = 8192

	// A client may be silent for stallTimeout in all. Every minRate bytes that it sends give it a second of that back.
	stallTimeout = 10 * time.Second
	minRate      = 8 << 10
	// shortStallTimeout applies to a body that nobody wants, or whose share others wait for.
	shortStallTimeout = 2 * time.Second
	// contestedRate keeps a few slow senders from holding the whole budget while others wait for it.
	contestedRate = 128 << 10
)

var (
	errStalled = errors.New("the request's body stalled")
	errBusy    = errors.New("too many requests are in progress: try again")
)

// The budget belongs to the process, as the memory that it protects does.
var budget = struct {
	bytes   *semaphore.Weighted
	waiting atomic.Int64
	bodies  atomic.Int64
}{bytes: semaphore.NewWeighted(budgetBytes)}

type bodyKey struct{}

// LimitBodies bounds the time that a request's body may take, and the memory of all bodies
// in progress. Reading a large body waits for its turn, which lasts until next returns.
// A request that stalls is answered with 408, and one that gets no turn with 503, whatever
// next then writes. The size of each body is for next to bound. Wrapping twice is harmless.
func LimitBodies(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength == 0 || r.Context().Value(bodyKey{}) != nil {
			next.ServeHTTP(w, r)
			return
		}
		b := &limitedBody{
			source:    r.Body,
			ctx:       r.Context(),
			control:   http.NewResponseController(w),
			length:    r.ContentLength,
			allowance: stallTimeout,
		}
		defer b.release()
		if budget.bodies.Add(1) > maxBodies {
			b.failure = errBusy
		} else {
			r = r.WithContext(context.WithValue(r.Context(), bodyKey{}, b))
			r.Body = b
			next.ServeHTTP(&limitedResponse{ResponseWriter: w, body: b}, r)
		}

		b.limitRest()
		if b.failure != nil && !b.answered {
			refuse(w, b.failure)
		}
	})
}

// StayOpen ends the turn of a request whose body is read and whose handler will take long.
func StayOpen(r *http.Request) {
	if b, ok := r.Context().Value(bodyKey{}).(*limitedBody); ok {
		b.release()
	}
}

func refuse(w http.ResponseWriter, cause error) {
	status := http.StatusRequestTimeout
	if errors.Is(cause, errBusy) {
		status = http.StatusServiceUnavailable
		w.Header().Set("Retry-After", "1")
	}
	httpauth.Fail(w, status, cause.Error())
}

type limitedBody struct {
	source  io.ReadCloser
	ctx     context.Context
	control *http.ResponseController
	length  int64 // -1 if unknown

	read      int64
	allowance time.Duration // of silence
	share     int64         // of the budget
	released  bool
	ended     bool
	failure   error
	answered  bool
}

func (b *limitedBody) Read(p []byte) (int, error) {
	if b.failure == nil && b.share == 0 && b.read >= freeBytes && !b.ended && !b.released {
		b.failure = b.awaitShare()
	}
	if b.failure != nil {
		return 0, b.failure
	}
	if b.ended {
		return b.source.Read(p)
	}
	rate := time.Duration(minRate)
	if b.share == 0 {
		p = p[:min(len(p), freeBytes)]
	} else if budget.waiting.Load() > 0 {
		b.allowance = min(b.allowance, shortStallTimeout)
		rate = contestedRate
	}

	start := time.Now()
	_ = b.control.SetReadDeadline(start.Add(b.allowance))
	n, err := b.source.Read(p)
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		b.failure = errStalled
		return n, b.failure
	}
	// A deadline that stayed would end the request while its handler works.
	_ = b.control.SetReadDeadline(time.Time{})

	earned := time.Duration(n) * time.Second / rate
	b.allowance = min(b.allowance-time.Since(start)+earned, stallTimeout)
	b.read += int64(n)
	b.ended = err != nil
	return n, err
}

// Close leaves the body to net/http, whose own Close reads the rest with no deadline.
func (b *limitedBody) Close() error { return nil }

// awaitShare takes the whole body's share at once. Bodies that each held a part could wait for each other.
func (b *limitedBody) awaitShare() error {
	share := min(b.length, budgetBytes/2)
	if share < 0 {
		share = unknownLength
	}
	if !budget.bytes.TryAcquire(share) {
		budget.waiting.Add(1)
		defer budget.waiting.Add(-1)
		ctx, cancel := context.WithTimeout(b.ctx, budgetTimeout)
		defer cancel()
		if budget.bytes.Acquire(ctx, share) != nil {
			return errBusy
		}
	}
	b.share = share
	return nil
}

func (b *limitedBody) release() {
	if b.released {
		return
	}
	b.released = true
	budget.bodies.Add(-1)
	if b.share > 0 {
		budget.bytes.Release(b.share)
	}
}

// limitRest bounds the wait of net/http, which reads the rest of a body before it answers.
func (b *limitedBody) limitRest() {
	if !b.ended && !errors.Is(b.failure, errStalled) {
		_ = b.control.SetReadDeadline(time.Now().Add(shortStallTimeout))
	}
}

// A limitedResponse drops the handler's answer if we have cut the body off, since the handler would report malformed data.
type limitedResponse struct {
	http.ResponseWriter
	body *limitedBody
}

func (w *limitedResponse) begin() bool {
	if w.body.failure == nil && !w.body.answered {
		w.body.answered = true
		w.body.limitRest()
	}
	return w.body.answered
}

func (w *limitedResponse) WriteHeader(status int) {
	if w.begin() {
		w.ResponseWriter.WriteHeader(status)
	}
}

func (w *limitedResponse) Write(p []byte) (int, error) {
	if !w.begin() {
		return 0, w.body.failure
	}
	return w.ResponseWriter.Write(p)
}

func (w *limitedResponse) Unwrap() http.ResponseWriter { return w.ResponseWriter }
