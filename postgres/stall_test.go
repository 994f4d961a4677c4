package postgres_test

import (
	"io"
	"net"
	"net/url"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

// stallAfter returns the URL of a relay for one connection. After so many bytes
// from the server it sets stalled and reads no more, as a paused client would.
func stallAfter(t *testing.T, database string, size int64, stalled *atomic.Bool) string {
	u, err := url.Parse(database)
	expect.NoError(t, err)
	server, err := net.Dial("tcp", u.Host)
	expect.NoError(t, err)
	expect.NoError(t, server.(*net.TCPConn).SetReadBuffer(64<<10))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	t.Cleanup(func() { listener.Close(); server.Close() })
	go func() {
		client, err := listener.Accept()
		listener.Close()
		if err != nil {
			return
		}
		defer client.Close()
		go func() { _, _ = io.Copy(server, client) }() // the client hears of a failure
		_, err = io.CopyN(client, server, size)
		stalled.Store(err == nil)
		<-t.Context().Done()
	}()
	u.Host = listener.Addr().String()
	return u.String()
}

func TestStalledWorkerFreesItsQueue(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the server has tcp_user_timeout only on Linux")
	}
	t.Parallel()
	database := testenv.Postgres(t).Database(t)
	healthy := open(t, database)
	large := queued("r")
	large.Data = make([]byte, 15<<20) // more than the sockets hold, so the server cannot get to the commit
	write(t, healthy, large)

	var stalled atomic.Bool
	ask := store.Ask{Queue: "q", Max: 1, Concurrency: 1}
	paused := open(t, stallAfter(t, database, 100<<10, &stalled))
	go func() {
		_, _ = paused.Claim(t.Context(), store.Claim{Holder: "paused", Lease: time.Hour, Asks: []store.Ask{ask}}) // it never answers
	}()
	subscribertest.Eventually(t, "the claim has stalled", stalled.Load)
	expect.Equal(t, "claimed", ids(claim(t, healthy, ask).Records), []string{"r"})
}

func TestStalledStepFreesItsRun(t *testing.T) {
	t.Parallel()
	s := open(t, testenv.Postgres(t).Database(t))
	write(t, s, queued("r"))
	_, step, err := s.Begin(t.Context())
	expect.NoError(t, err)
	write(t, step, store.Write{Op: store.Patch, Record: store.Record{ID: "r", Version: 1}})
	subscribertest.Eventually(t, "the run is claimed", func() bool { return len(claim(t, s, anything).Records) == 1 })
	expect.Fails(t, step.Commit(t.Context()), "postgres")
}
