package httpserver

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/subscriber/subscriber/internal/wake"
)

const (
	// evictAfter is how long a silent client keeps its connection while another waits for one.
	evictAfter = time.Second
	// evictAfterFlood applies while evictions follow each other, so that a long line of
	// stalled clients does not keep a health check waiting behind it.
	evictAfterFlood = 250 * time.Millisecond
)

// A listener bounds the open connections. When it is full, a new one takes
// the place of the one whose client has been silent for longest.
type listener struct {
	net.Listener
	limit   int
	open    context.Context
	close   context.CancelFunc
	vacated wake.Bell

	lastEviction time.Time // used by Accept alone

	mu    sync.Mutex
	conns map[*conn]struct{}
}

func newListener(inner net.Listener, limit int) *listener {
	l := &listener{Listener: inner, limit: limit, vacated: wake.NewBell(), conns: map[*conn]struct{}{}}
	l.open, l.close = context.WithCancel(context.Background())
	return l
}

func (l *listener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	for l.count() >= l.limit {
		if !l.evict() && !l.vacated.Sleep(l.open, evictAfterFlood/5) {
			_ = accepted.Close()
			return nil, net.ErrClosed
		}
	}
	c := &conn{Conn: accepted, listener: l, silentSince: time.Now()}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conns[c] = struct{}{}
	return c, nil
}

func (l *listener) Close() error {
	l.close()
	return l.Listener.Close()
}

func (l *listener) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.conns)
}

// crowded reports whether the listener is nearly full.
func (l *listener) crowded() bool { return l.count() >= l.limit-l.limit/8 }

// evict closes one connection, if any has been silent for long enough.
func (l *listener) evict() bool {
	now := time.Now()
	longest := evictAfter
	if now.Sub(l.lastEviction) < evictAfter {
		longest = evictAfterFlood
	}
	var victim *conn
	l.mu.Lock()
	for c := range l.conns {
		if silence := c.silence(now); silence >= longest {
			victim, longest = c, silence
		}
	}
	l.mu.Unlock()
	if victim == nil {
		return false
	}
	l.lastEviction = now
	_ = victim.Close()
	return true
}

// A conn knows for how long it has only been waiting for its client.
type conn struct {
	net.Conn
	listener *listener

	mu          sync.Mutex
	working     int // handlers that are not waiting for the client
	silentSince time.Time
}

func (c *conn) beginWork() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.working++
}

func (c *conn) endWork() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.working--
	c.silentSince = time.Now()
}

func (c *conn) silence(now time.Time) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.working > 0 {
		return 0
	}
	return now.Sub(c.silentSince)
}

// CloseWrite lets net/http deliver a refusal to a client that is still sending.
func (c *conn) CloseWrite() error {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return nil
}

func (c *conn) Close() error {
	err := c.Conn.Close()
	c.listener.mu.Lock()
	delete(c.listener.conns, c)
	c.listener.mu.Unlock()
	c.listener.vacated.Ring()
	return err
}
