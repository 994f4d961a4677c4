package simplemq_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sacloud/simplemq-api-go/apis/v1/message"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/simplemq"
	"github.com/subscriber/subscriber/sqlite"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

func serve(t *testing.T) (url string, db *sqlite.Store) {
	db = sqlite.New(filepath.Join(t.TempDir(), "queues.db"))
	server := httptest.NewServer(&simplemq.Server{Store: db, APIKey: "key", VisibilityTimeout: 2 * time.Second})
	t.Cleanup(func() {
		server.Close()
		expect.NoError(t, db.Close())
	})
	return server.URL, db
}

func TestQueue(t *testing.T) {
	subscribertest.TestQueue(t, func(t *testing.T) func() subscriber.Queue {
		url, _ := serve(t)
		return func() subscriber.Queue { return simplemq.New("requests", "key\n", simplemq.WithURL(url)) }
	})
}

func TestTheServedQueueIsTheEmbeddedOne(t *testing.T) {
	url, db := serve(t)
	served, embedded := simplemq.New("requests", "key", simplemq.WithURL(url)), db.Queue("requests")
	defer embedded.Close()
	m := subscriber.Message{Headers: map[string]string{"a": "b"}, Body: []byte("\xff")}
	for _, way := range [][2]subscriber.Queue{{served, embedded}, {embedded, served}} {
		expect.NoError(t, way[0].Send(t.Context(), m))
		expect.Equal(t, "message", subscribertest.Next(t, way[1]), m)
	}
}

type bearer string

func (b bearer) ApiKeyAuth(context.Context, message.OperationName) (message.ApiKeyAuth, error) { //nolint:revive // the SDK's name
	return message.ApiKeyAuth{Token: string(b)}, nil
}

// The generated client checks each answer against the OpenAPI document.
func TestSakurasClientWorksAgainstTheServer(t *testing.T) {
	url, _ := serve(t)
	client, err := message.NewClient(url, bearer("key"))
	expect.NoError(t, err)
	ctx := t.Context()
	sent, err := client.SendMessage(ctx, &message.SendRequest{Content: "aGk="}, message.SendMessageParams{QueueName: "requests"})
	expect.NoError(t, err)
	id := sent.(*message.SendMessageOK).Message.ID
	received, err := client.ReceiveMessage(ctx, message.ReceiveMessageParams{QueueName: "requests"})
	expect.NoError(t, err)
	expect.Equal(t, "ID", received.(*message.ReceiveMessageOK).Messages[0].ID, id)
	extended, err := client.ExtendMessageTimeout(ctx, message.ExtendMessageTimeoutParams{QueueName: "requests", MessageId: id})
	expect.NoError(t, err)
	expect.Equal(t, "content", extended.(*message.ExtendMessageTimeoutOK).Message.Content, "aGk=")
	for _, want := range []string{"*message.DeleteMessageOK", "*message.DeleteMessageNotFound"} {
		deleted, err := client.DeleteMessage(ctx, message.DeleteMessageParams{QueueName: "requests", MessageId: id})
		expect.NoError(t, err)
		expect.Equal(t, "answer", fmt.Sprintf("%T", deleted), want)
	}
}

func TestWrongSettingsAreRefused(t *testing.T) {
	url, _ := serve(t)
	for cause, q := range map[string]*simplemq.Queue{
		"api_key":    simplemq.New("requests", "wrong", simplemq.WithURL(url)),
		"queue name": simplemq.New("under_score", "key", simplemq.WithURL(url)),
		"404":        simplemq.New("requests", "key", simplemq.WithURL(url+"/wrong")),
	} {
		_, err := q.Receive(t.Context(), 1)
		expect.Is(t, err, subscriber.ErrRefused)
		expect.Fails(t, err, cause)
	}
}

type answer struct {
	Code     int
	Result   string
	Message  json.RawMessage
	Messages []stored
}

type stored struct {
	ID, Content string
	Created     int64 `json:"created_at"`
	Expires     int64 `json:"expires_at"`
	Acquired    int64 `json:"acquired_at"`
	Visible     int64 `json:"visibility_timeout_at"`
}

func call(t *testing.T, s http.Handler, method, path, key, body string) (a answer) {
	t.Helper()
	r, w := httptest.NewRequest(method, "/v1/queues/"+path, strings.NewReader(body)), httptest.NewRecorder()
	r.Header.Set("Authorization", "Bearer "+key)
	s.ServeHTTP(w, r)
	expect.NoError(t, json.Unmarshal(w.Body.Bytes(), &a))
	if w.Code == http.StatusOK {
		expect.Equal(t, "result", a.Result, "success")
		a.Code = w.Code
	}
	expect.Equal(t, "code in the body", a.Code, w.Code)
	return a
}

func TestServerStatusCodes(t *testing.T) {
	s := &simplemq.Server{Store: new(store.Memory), APIKey: "key"}
	const absent = "queue/messages/0193b878-1b25-7775-87f5-9c698206a7e7"
	content := func(text string) string { return `{"content":"` + text + `"}` }
	for _, test := range []struct {
		method, path, key, body string
		want                    int
	}{
		{"POST", "queue/messages", "key", content(""), 200},
		{"POST", "queue/messages", "key", content(strings.Repeat("A", 256_000)), 200},
		{"POST", "queue/messages", "key", content(strings.Repeat("A", 256_001)), 400},
		{"POST", "queue/messages", "key", content(strings.Repeat("A", 3_000_000)), 400},
		{"POST", "queue/messages", "key", content("AA-A"), 400},
		{"POST", "queue/messages", "key", `{}`, 400},
		{"POST", "queue/messages", "key", `{"content":"AA"} more`, 400},
		{"POST", "queue/messages", "key", `{"content":"AA"} {`, 400},
		{"POST", "queue/messages", "wrong", content(""), 401},
		{"GET", "queue/messages", "", "", 401},
		{"GET", "four/messages", "key", "", 400},
		{"GET", "two--hyphens/messages", "key", "", 400},
		{"PUT", absent, "key", "", 404},
		{"DELETE", absent, "key", "", 404},
		{"DELETE", "queue/messages/17", "key", "", 400},
	} {
		expect.Equal(t, test.method+" "+test.path, call(t, s, test.method, test.path, test.key, test.body).Code, test.want)
	}
	expect.Equal(t, "without a key", call(t, &simplemq.Server{Store: s.Store}, "GET", "queue/messages", "", "").Code, 401)
}

func TestServerVisibilityAndExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &simplemq.Server{Store: new(store.Memory), APIKey: "key", VisibilityTimeout: 10 * time.Second, Expiry: time.Minute, Log: subscribertest.Logger(t)}
		do := func(method, path string) answer { return call(t, s, method, path, "key", `{"content":"NotBase64"}`) }
		do("POST", "queue/messages")
		m := do("GET", "queue/messages").Messages[0]
		expect.Equal(t, "lease and life", []int64{m.Visible - m.Acquired, m.Expires - m.Created}, []int64{10_000, 60_000})
		expect.Equal(t, "delete from another queue", do("DELETE", "other/messages/"+m.ID).Code, 404)

		for range 2 {
			time.Sleep(9 * time.Second)
			expect.Equal(t, "visible while held", len(do("GET", "queue/messages").Messages), 0)
			var extended stored
			expect.NoError(t, json.Unmarshal(do("PUT", "queue/messages/"+m.ID).Message, &extended))
			m.Visible += 9000
			expect.Equal(t, "extended", extended, m)
		}
		time.Sleep(10 * time.Second)
		expect.Equal(t, "extend too late", do("PUT", "queue/messages/"+m.ID).Code, 404)
		expect.Equal(t, "redelivered", do("GET", "queue/messages").Messages[0].Content, "NotBase64")
		time.Sleep(time.Minute)
		expect.Equal(t, "delivered after its expiry", len(do("GET", "queue/messages").Messages), 0)
	})
}
