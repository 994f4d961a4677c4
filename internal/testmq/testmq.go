// Package testmq puts latency and faults in front of the local SimpleMQ server, for the project's tests.
package testmq

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/simplemq"
	"github.com/subscriber/subscriber/store"
)

// Key opens every queue.
const Key = "key-5d41402abc4b2a76"

// The operations, by their methods.
const (
	Send    = http.MethodPost
	Receive = http.MethodGet
	Extend  = http.MethodPut
	Delete  = http.MethodDelete
)

// Faults that are not HTTP statuses.
const (
	Hang      = -1
	LoseReply = -2
)

// A Service is an [http.Handler], and for testing/synctest an [http.RoundTripper].
// Its visibility timeout is 5 s.
type Service struct {
	RTT, Jitter time.Duration
	Skew        time.Duration // how far its clock seems ahead
	Expiry      time.Duration // how long it keeps a message; the server's default if 0
	// Fault is asked about the nth call of each operation, from 1, and returns 0, a status or a fault.
	Fault func(op string, n int) int

	mu     sync.Mutex
	server *simplemq.Server
	random *rand.Rand
	calls  map[string]int
	done   map[[2]string]int // by operation and queue; for Receive, the messages
}

// Queue returns a client that reaches the service without a network.
func (s *Service) Queue(name string) *simplemq.Queue {
	return simplemq.New(name, Key, simplemq.WithURL("http://simplemq.test"), simplemq.WithHTTPClient(&http.Client{Transport: s}))
}

// Direct returns a client whose calls meet no latency or faults, and are not among Calls.
func (s *Service) Direct(name string) *simplemq.Queue {
	return simplemq.New(name, Key, simplemq.WithURL("http://direct.test"), simplemq.WithHTTPClient(&http.Client{Transport: s}))
}

// Calls counts the calls of an operation.
func (s *Service) Calls(op string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[op]
}

// Len counts a queue's messages, held ones included.
func (s *Service) Len(queue string) int { return s.since(Send, queue) }

// Held counts a queue's deliveries that were not deleted.
func (s *Service) Held(queue string) int { return s.since(Receive, queue) }

func (s *Service) since(op, queue string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.done[[2]string{op, queue}] - s.done[[2]string{Delete, queue}]
}

func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	res, err := s.RoundTrip(r)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	defer res.Body.Close()
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(res.StatusCode)
	_, _ = io.Copy(w, res.Body)
}

var timestamp = regexp.MustCompile(`\b\d{12,13}[,}]`)

// RoundTrip implements [http.RoundTripper].
func (s *Service) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx, w := r.Context(), httptest.NewRecorder()
	out, back, fault := s.plan(r)
	if fault == Hang {
		<-ctx.Done()
	}
	if !wake.Sleep(ctx, out) {
		return nil, ctx.Err()
	}
	if fault > 0 {
		http.Error(w, "<html>a gateway's page</html>", fault)
	} else {
		s.serve(w, r.Clone(ctx))
	}
	if !wake.Sleep(ctx, back) || fault == LoseReply {
		return nil, errors.Join(ctx.Err(), io.ErrUnexpectedEOF)
	}
	if s.Skew != 0 {
		w.Body = bytes.NewBuffer(timestamp.ReplaceAllFunc(w.Body.Bytes(), func(at []byte) []byte {
			ms, _ := strconv.ParseInt(string(at[:len(at)-1]), 10, 64)
			return append(strconv.AppendInt(nil, ms+s.Skew.Milliseconds(), 10), at[len(at)-1])
		}))
	}
	return w.Result(), nil
}

func (s *Service) plan(r *http.Request) (out, back time.Duration, fault int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.server == nil {
		s.server = &simplemq.Server{Store: new(store.Memory), APIKey: Key, VisibilityTimeout: 5 * time.Second, Expiry: s.Expiry}
		s.random = rand.New(rand.NewPCG(1, 2))
		s.calls = map[string]int{}
		s.done = map[[2]string]int{}
	}
	if r.URL.Host == "direct.test" {
		return 0, 0, 0
	}
	s.calls[r.Method]++
	if s.Fault != nil {
		fault = s.Fault(r.Method, s.calls[r.Method])
	}
	return s.RTT / 2, s.RTT/2 + time.Duration(s.random.Int64N(int64(s.Jitter)+1)), fault
}

func (s *Service) serve(w *httptest.ResponseRecorder, r *http.Request) {
	if r.Body == nil {
		r.Body = http.NoBody
	}
	s.server.ServeHTTP(w, r)
	if w.Code == http.StatusOK && !bytes.Contains(w.Body.Bytes(), []byte(`"messages":[]`)) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.done[[2]string{r.Method, strings.Split(r.URL.Path, "/")[3]}]++
	}
}
