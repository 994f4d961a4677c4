package postgres_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/url"
	"testing"
	"time"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/store"
)

// stallAt returns the URL of a relay for one connection. When the client sends
// marker, the relay closes stalled and passes nothing more to the server.
func stallAt(t *testing.T, database, marker string, stalled chan<- struct{}) string {
	u, err := url.Parse(database)
	expect.NoError(t, err)
	server, err := net.Dial("tcp", u.Host)
	expect.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	t.Cleanup(func() { listener.Close(); server.Close() })
	go func() {
		client, err := listener.Accept()
		listener.Close()
		if err != nil {
			return
		}
		go func() {
			defer client.Close()
			_, _ = io.Copy(client, server)
		}()
		for buffer := make([]byte, 1<<16); err == nil; {
			var n int
			if n, err = client.Read(buffer); bytes.Contains(buffer[:n], []byte(marker)) {
				close(stalled)
				return
			}
			_, _ = server.Write(buffer[:n]) // the client hears of a failure
		}
	}()
	u.Host = listener.Addr().String()
	return u.String()
}

func TestStalledWorkerFreesItsQueue(t *testing.T) {
	database := testenv.Postgres(t).Database(t)
	healthy, claim := open(t, database), store.Claim{Queue: "q", Max: 1, Lease: time.Hour, Concurrency: 1}
	write(t, healthy, queued("r"))

	stalled, failed := make(chan struct{}), make(chan error, 1)
	paused := open(t, stallAt(t, database, "SKIP LOCKED", stalled))
	go func() {
		_, err := paused.Claim(t.Context(), claim)
		failed <- err
	}()
	select {
	case <-stalled:
	case err := <-failed:
		t.Fatalf("the claim did not stall: %v", err)
	}

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if claimed, err := healthy.Claim(ctx, claim); err != nil || len(claimed) != 1 {
		t.Fatalf("claimed %v and got %v, want the record", claimed, err)
	}
	if <-failed == nil {
		t.Error("the stalled claim succeeded too")
	}
}
