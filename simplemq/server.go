package simplemq

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-faster/jx"
	"github.com/sacloud/simplemq-api-go/apis/v1/message"

	"github.com/subscriber/subscriber/internal/httpauth"
	"github.com/subscriber/subscriber/internal/httpserver"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/internal/storequeue"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/store"
)

const (
	contentAlphabet = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ+/="
	maxRequest      = 8 * maxContent // JSON may escape each character
)

// A Server is an [http.Handler] for SimpleMQ's message API, on a store. Every
// valid name is a queue, and it is the store's own queue of that name.
type Server struct {
	Store             store.Store
	APIKey            string        // opens every queue; without one, every call is refused
	VisibilityTimeout time.Duration // default 30s
	Expiry            time.Duration // how long a message is kept; default 4 days
	Log               *slog.Logger  // default slog.Default

	once    sync.Once
	handler http.Handler
	leases  leaseTracker
}

// A result is the body of an answer, as one of the SDK's types.
type result interface{ Encode(*jx.Encoder) }

// An operation is one of the API's four calls.
type operation func(*http.Request, *storequeue.Queue) (result, error)

func refusal(code int, text string) error { return &statusError{code, text} }

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.once.Do(s.setUp)
	s.handler.ServeHTTP(w, r)
}

func (s *Server) setUp() {
	s.VisibilityTimeout = cmp.Or(s.VisibilityTimeout, 30*time.Second)
	s.Expiry = cmp.Or(s.Expiry, 96*time.Hour)
	s.Log = cmp.Or(s.Log, slog.Default())
	mux := http.NewServeMux()
	mux.Handle("POST /v1/queues/{queue}/messages", s.serve(s.send))
	mux.Handle("GET /v1/queues/{queue}/messages", s.serve(s.receive))
	mux.Handle("PUT /v1/queues/{queue}/messages/{id}", s.serve(s.extend))
	mux.Handle("DELETE /v1/queues/{queue}/messages/{id}", s.serve(s.delete))
	s.handler = httpserver.LimitBodies(http.MaxBytesHandler(mux, maxRequest))
}

func (s *Server) serve(do operation) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		code := http.StatusOK
		answer, err := s.call(r, do)
		if err != nil {
			status := s.statusOf(r, err)
			code = status.code
			answer = &message.Error{Code: message.NewOptInt64(int64(code)), Message: message.NewOptString(status.message)}
		}
		encoder := jx.GetEncoder()
		defer jx.PutEncoder(encoder)
		answer.Encode(encoder)
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Length", strconv.Itoa(len(encoder.Bytes())))
		w.WriteHeader(code)
		_, _ = w.Write(encoder.Bytes())
	}
}

func (s *Server) statusOf(r *http.Request, err error) *statusError {
	if status, ok := errors.AsType[*statusError](err); ok {
		return status
	}
	if errors.Is(err, queue.ErrLeaseLost) {
		return &statusError{http.StatusNotFound, "no such message"}
	}
	if r.Context().Err() == nil { // or the client has only hung up
		s.Log.Error("the store failed", "error", err)
	}
	return &statusError{http.StatusInternalServerError, err.Error()}
}

func (s *Server) call(r *http.Request, do operation) (result, error) {
	name, id := r.PathValue("queue"), r.PathValue("id")
	if !httpauth.Matches(httpauth.Bearer(r), s.APIKey) {
		return nil, refusal(http.StatusUnauthorized, "wrong or missing API key")
	}
	if r.Method == http.MethodHead { // it would take a message and show nothing
		return nil, refusal(http.StatusMethodNotAllowed, "use GET")
	}
	if err := CheckName(name); err != nil {
		return nil, refusal(http.StatusBadRequest, err.Error())
	}
	if id != "" && message.MessageId(id).Validate() != nil {
		return nil, refusal(http.StatusBadRequest, "the message ID is not a UUID in lower case")
	}
	return do(r, storequeue.New(s.Store, queue.Info{Name: name}, s.VisibilityTimeout))
}

func (s *Server) send(r *http.Request, q *storequeue.Queue) (result, error) {
	content, err := readContent(r)
	if err != nil {
		return nil, refusal(http.StatusBadRequest, err.Error())
	}
	now := time.Now()
	id, err := q.Put(r.Context(), []byte(content))
	return &message.SendMessageOK{Result: "success", Message: message.NewMessage{
		ID:        message.MessageId(id),
		Content:   content,
		CreatedAt: now.UnixMilli(),
		UpdatedAt: now.UnixMilli(),
		ExpiresAt: now.Add(s.Expiry).UnixMilli(),
	}}, err
}

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func readContent(r *http.Request) (message.MessageContent, error) {
	data := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(data)
	data.Reset()
	_, err := data.ReadFrom(r.Body)
	var body message.SendRequest
	decoder := jx.DecodeBytes(data.Bytes())
	if err == nil {
		err = body.Decode(decoder)
	}
	_, cut := errors.AsType[*http.MaxBytesError](err)
	switch {
	case cut || len(body.Content) > maxContent:
		return "", fmt.Errorf("content is longer than %d characters", maxContent)
	case err != nil || decoder.Skip() != io.EOF: //nolint:errorlint // a wrapped one is the end of a second value
		return "", errors.New(`want a JSON object with a string "content"`)
	case strings.TrimLeft(string(body.Content), contentAlphabet) != "":
		return "", errors.New("content has characters outside base64's")
	}
	return body.Content, nil
}

func (s *Server) receive(r *http.Request, q *storequeue.Queue) (result, error) {
	answer := &message.ReceiveMessageOK{Result: "success", Messages: []message.Message{}}
	s.leases.returnEnded(r.Context())
	for {
		claimed, err := q.Take(r.Context(), 1)
		if err != nil || len(claimed.Records) == 0 {
			return answer, err
		}
		record := &claimed.Records[0]
		if !s.expired(record) {
			s.leases.track(q, record)
			m, err := s.describe(record)
			answer.Messages = append(answer.Messages, m)
			return answer, err
		}
		if err := q.Delete(r.Context(), record.ID); err != nil {
			return nil, err
		}
		s.Log.Warn("message expired", "queue", q.Info().Name, "messageId", record.ID)
	}
}

func (s *Server) expired(r *store.Record) bool { return time.Since(r.Created) >= s.Expiry }

// describe takes a leased record, whose last update was its claim.
func (s *Server) describe(r *store.Record) (message.Message, error) {
	content, err := storequeue.Content(r, maxContent)
	return message.Message{
		ID:                  message.MessageId(r.ID),
		Content:             message.MessageContent(content),
		CreatedAt:           r.Created.UnixMilli(),
		UpdatedAt:           r.Updated.UnixMilli(),
		ExpiresAt:           r.Created.Add(s.Expiry).UnixMilli(),
		AcquiredAt:          r.Updated.UnixMilli(),
		VisibilityTimeoutAt: r.Due.UnixMilli(),
	}, err
}

func (s *Server) extend(r *http.Request, q *storequeue.Queue) (result, error) {
	id := r.PathValue("id")
	err := q.Change(r.Context(), id, func(record store.Record) (store.Write, bool) {
		held := record.Holder != "" && record.Due.After(time.Now()) && !s.expired(&record)
		return store.Write{Op: store.Renew, Record: record, After: s.VisibilityTimeout}, held
	})
	if err != nil {
		return nil, err
	}
	record, err := storeio.Lookup(r.Context(), s.Store, id)
	if err != nil {
		return nil, err
	}
	if record.Holder == "" {
		return nil, queue.ErrLeaseLost // deleted meanwhile
	}
	s.leases.track(q, &record)
	m, err := s.describe(&record)
	m.UpdatedAt = time.Now().UnixMilli()
	return &message.ExtendMessageTimeoutOK{Result: "success", Message: m}, err
}

func (s *Server) delete(r *http.Request, q *storequeue.Queue) (result, error) {
	id := r.PathValue("id")
	err := q.Delete(r.Context(), id)
	if err == nil {
		s.leases.forget(id)
	}
	return &message.DeleteMessageOK{Result: "success"}, err
}
