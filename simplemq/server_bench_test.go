package simplemq_test

import (
	"crypto/rand"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/simplemq"
	"github.com/subscriber/subscriber/sqlite"
)

func BenchmarkLargeMessageThroughTheServer(b *testing.B) {
	s := sqlite.New(filepath.Join(b.TempDir(), "serve.db"))
	defer s.Close()
	server := httptest.NewServer(&simplemq.Server{Store: s, APIKey: "key"})
	defer server.Close()
	q := simplemq.New("large", "key", simplemq.WithURL(server.URL))
	defer q.Close()
	m := queue.Message{Body: make([]byte, 100_000)}
	rand.Read(m.Body)
	for b.Loop() {
		expect.NoError(b, q.Send(b.Context(), m))
		got, err := q.Receive(b.Context(), 1)
		expect.NoError(b, err)
		expect.NoError(b, got[0].Ack(b.Context()))
	}
}
