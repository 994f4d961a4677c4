//go:build unix

package faultrun

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/subscriber/subscriber/internal/wake"
)

// A failure is what befalls one call to SimpleMQ.
type failure string

const (
	none        failure = "none"
	throttled   failure = "429"
	serverError failure = "5xx"
	lateError   failure = "5xx after the work"
	lostReply   failure = "lost reply"
	delayed     failure = "late call" // served after a while, even if its caller has gone
	hung        failure = "hang"      // until its caller gives up
)

var failures = []failure{throttled, serverError, lateError, lostReply, delayed, hung}

// A front stands before the SimpleMQ server and makes calls fail.
type front struct {
	next    http.Handler
	failing bool

	mu     sync.Mutex
	dice   *rand.Rand
	counts map[failure]int
	// 429s come in bursts, since the client would take a steady share for the service's rate.
	bursting  bool // no call has met the burst yet
	burstEnds time.Time
	hangs     map[string]bool // the methods whose next call hangs
}

// storm refuses the calls of a moment, and then hangs a receive, a send and a delete.
func (f *front) storm() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.bursting = true
	f.burstEnds = time.Now().Add(300 * time.Millisecond)
	f.hangs = map[string]bool{http.MethodGet: true, http.MethodPost: true, http.MethodDelete: true}
}

func (f *front) draw(method string) (drawn failure, status int, delay time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch n := f.dice.IntN(1000); {
	case !f.failing:
		drawn = none
	case f.bursting || time.Now().Before(f.burstEnds):
		drawn = throttled
		f.bursting = false
	case f.hangs[method]:
		drawn = hung
		f.hangs[method] = false
	case n < 10:
		drawn = serverError
	case n < 15:
		drawn = lateError
	case n < 25:
		drawn = lostReply
	case n < 29:
		drawn = delayed
	default:
		drawn = none
	}
	f.counts[drawn]++
	statuses := []int{http.StatusInternalServerError, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout}
	// Most delays are short, and a few outlast the lease.
	return drawn, statuses[f.dice.IntN(len(statuses))], time.Duration(min(f.dice.ExpFloat64()/4, 2) * float64(lease))
}

func (f *front) count(of failure) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.counts[of]
}

func (f *front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// The server notices a caller's leaving only once the body is read.
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(body))

	drawn, status, delay := f.draw(r.Method)
	if drawn == lateError || drawn == lostReply {
		f.next.ServeHTTP(httptest.NewRecorder(), r)
	}
	switch drawn {
	case throttled:
		http.Error(w, "slow down", http.StatusTooManyRequests)
	case serverError, lateError:
		http.Error(w, "<h1>Gateway trouble</h1>", status)
	case hung:
		wake.Sleep(r.Context(), time.Minute)
		fallthrough
	case lostReply:
		panic(http.ErrAbortHandler)
	case delayed:
		time.Sleep(delay)
		fallthrough
	case none:
		f.next.ServeHTTP(w, r)
	}
}
