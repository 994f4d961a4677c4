package simplemq

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/sacloud/simplemq-api-go/apis/v1/message"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/httpauth"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/internal/storequeue"
	"github.com/subscriber/subscriber/store"
)

const contentAlphabet = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ+/="

// A Server is an [http.Handler] for SimpleMQ's message API, on a store. Every
// valid name is a queue, and in a SQLite store it is the embedded queue of that name.
type Server struct {
	Store             store.Store
	APIKey            string        // opens every queue; without one, every call is refused
	VisibilityTimeout time.Duration // default 30s
	Expiry            time.Duration // how long a message is kept; default 4 days
	Log               *slog.Logger  // default slog.Default

	once   sync.Once
	mux    *http.ServeMux
	lapses lapses
}

// An operation returns the body of its answer.
type operation func(*http.Request, *storequeue.Queue) (json.Marshaler, error)

func refusal(code int, text string) error { return &statusError{code, text} }

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.once.Do(func() {
		s.VisibilityTimeout, s.Expiry = cmp.Or(s.VisibilityTimeout, 30*time.Second), cmp.Or(s.Expiry, 96*time.Hour)
		s.Log = cmp.Or(s.Log, slog.Default())
		s.mux = http.NewServeMux()
		s.route("POST /v1/queues/{queue}/messages", s.send)
		s.route("GET /v1/queues/{queue}/messages", s.receive)
		s.route("PUT /v1/queues/{queue}/messages/{id}", s.extend)
		s.route("DELETE /v1/queues/{queue}/messages/{id}", s.delete)
	})
	r.Body = http.MaxBytesReader(w, r.Body, 8*maxContent) // JSON may escape each character
	s.mux.ServeHTTP(w, r)
}

func (s *Server) route(pattern string, do operation) {
	s.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		answer, err := s.call(r, do)
		if err != nil {
			status, known := errors.AsType[*statusError](err)
			if errors.Is(err, subscriber.ErrLeaseLost) {
				status = &statusError{http.StatusNotFound, "no such message"}
			} else if !known {
				if r.Context().Err() == nil { // or the client has only hung up
					s.Log.Error("the store failed", "error", err)
				}
				status = &statusError{http.StatusInternalServerError, err.Error()}
			}
			w.WriteHeader(status.code)
			answer = &message.Error{Code: message.NewOptInt64(int64(status.code)), Message: message.NewOptString(status.message)}
		}
		body, _ := answer.MarshalJSON() // the generated encoders cannot fail
		_, _ = w.Write(body)
	})
}

func (s *Server) call(r *http.Request, do operation) (json.Marshaler, error) {
	name, id := r.PathValue("queue"), r.PathValue("id")
	switch err := CheckName(name); {
	case !httpauth.Matches(httpauth.Bearer(r), s.APIKey):
		return nil, refusal(http.StatusUnauthorized, "wrong or missing API key")
	case r.Method == http.MethodHead: // it would take a message and show nothing
		return nil, refusal(http.StatusMethodNotAllowed, "use GET")
	case err != nil:
		return nil, refusal(http.StatusBadRequest, err.Error())
	case id != "" && message.MessageId(id).Validate() != nil:
		return nil, refusal(http.StatusBadRequest, "the message ID is not a UUID in lower case")
	}
	return do(r, storequeue.New(s.Store, subscriber.QueueInfo{Name: name}, s.VisibilityTimeout))
}

func (s *Server) send(r *http.Request, q *storequeue.Queue) (json.Marshaler, error) {
	var body message.SendRequest
	data, err := io.ReadAll(r.Body)
	if err == nil {
		err = body.UnmarshalJSON(data)
	}
	_, cut := errors.AsType[*http.MaxBytesError](err)
	switch {
	case cut || len(body.Content) > maxContent:
		return nil, refusal(http.StatusBadRequest, fmt.Sprintf("content is longer than %d characters", maxContent))
	case err != nil || !json.Valid(data):
		return nil, refusal(http.StatusBadRequest, `want a JSON object with a string "content"`)
	case strings.TrimLeft(string(body.Content), contentAlphabet) != "":
		return nil, refusal(http.StatusBadRequest, "content has characters outside base64's")
	}
	now := time.Now()
	id, err := q.Put(r.Context(), []byte(body.Content))
	return &message.SendMessageOK{Result: "success", Message: message.NewMessage{
		ID: message.MessageId(id), Content: body.Content,
		CreatedAt: now.UnixMilli(), UpdatedAt: now.UnixMilli(), ExpiresAt: now.Add(s.Expiry).UnixMilli(),
	}}, err
}

func (s *Server) receive(r *http.Request, q *storequeue.Queue) (json.Marshaler, error) {
	answer := &message.ReceiveMessageOK{Result: "success", Messages: []message.Message{}}
	s.lapses.restore(r.Context())
	for {
		claimed, err := q.Take(r.Context(), 1)
		if err != nil || len(claimed.Records) == 0 {
			return answer, err
		}
		record := &claimed.Records[0]
		if !s.expired(record) {
			s.lapses.expect(q, record.ID, record.Due)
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
		ID: message.MessageId(r.ID), Content: message.MessageContent(content),
		CreatedAt: r.Created.UnixMilli(), UpdatedAt: r.Updated.UnixMilli(), ExpiresAt: r.Created.Add(s.Expiry).UnixMilli(),
		AcquiredAt: r.Updated.UnixMilli(), VisibilityTimeoutAt: r.Due.UnixMilli(),
	}, err
}

func (s *Server) extend(r *http.Request, q *storequeue.Queue) (json.Marshaler, error) {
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
		return nil, subscriber.ErrLeaseLost // deleted meanwhile
	}
	s.lapses.expect(q, id, record.Due)
	m, err := s.describe(&record)
	m.UpdatedAt = time.Now().UnixMilli()
	return &message.ExtendMessageTimeoutOK{Result: "success", Message: m}, err
}

func (s *Server) delete(r *http.Request, q *storequeue.Queue) (json.Marshaler, error) {
	s.lapses.forget(r.PathValue("id"))
	return &message.DeleteMessageOK{Result: "success"}, q.Delete(r.Context(), r.PathValue("id"))
}
