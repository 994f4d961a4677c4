// Package httpserver serves HTTP within bounds on time, connections and memory.
package httpserver

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/subscriber/subscriber/internal/limits"
)

const (
	maxConnections = 4096
	headerTimeout  = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	writeTimeout   = 30 * time.Second
	closeTimeout   = 2 * time.Second

	// An HTTP/2 connection can buffer a full window for every stream. With less, the
	// streams that wait for the body budget would starve those that have their share.
	maxStreams   = 60
	streamWindow = 64 << 10
)

// A Server serves HTTP/1.1 and unencrypted HTTP/2. A handler may take any time, but a client may not.
type Server struct {
	http     *http.Server
	listener *listener
	served   chan error
}

// Listen serves h at a TCP address until the server is closed.
func Listen(address string, h http.Handler, log *slog.Logger) (*Server, error) {
	tcp, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	return Serve(tcp, min(limits.Connections(), maxConnections), h, log), nil
}

// Serve serves h on at most so many connections of a listener, which the server closes.
func Serve(l net.Listener, connections int, h http.Handler, log *slog.Logger) *Server {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)

	s := &Server{listener: newListener(l, connections), served: make(chan error, 1)}
	s.http = &http.Server{
		Handler:           s.watchClient(LimitBodies(h)),
		Protocols:         &protocols,
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, c)
		},
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams:          maxStreams,
			MaxReceiveBufferPerStream:     streamWindow,
			MaxReceiveBufferPerConnection: maxStreams * streamWindow,
			MaxReadFrameSize:              16 << 10,
			WriteByteTimeout:              writeTimeout,
		},
	}
	go func() { s.served <- s.http.Serve(s.listener) }()
	return s
}

// Addr returns the address that the server listens on.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Close gives the requests in progress a moment to end, and then cuts them.
func (s *Server) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close()
	}
	if err := <-s.served; !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

type connKey struct{}

// watchClient tells a connection when its handler works and when it only waits for the client.
func (s *Server) watchClient(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := r.Context().Value(connKey{}).(*conn)
		c.beginWork()
		defer c.endWork()
		if r.ProtoMajor == 1 && s.listener.crowded() {
			w.Header().Set("Connection", "close") // others wait for the connection's place
		}
		if r.ContentLength != 0 {
			r = r.WithContext(r.Context()) // a copy, since net/http inspects the original's body
			r.Body = &watchedBody{ReadCloser: r.Body, conn: c}
		}
		control := http.NewResponseController(w)
		next.ServeHTTP(&watchedResponse{ResponseWriter: w, control: control, conn: c}, r)
		_ = control.SetWriteDeadline(time.Now().Add(writeTimeout)) // for what is still buffered
	})
}

type watchedBody struct {
	io.ReadCloser
	conn *conn
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.conn.endWork()
	defer b.conn.beginWork()
	return b.ReadCloser.Read(p)
}

type watchedResponse struct {
	http.ResponseWriter
	control *http.ResponseController
	conn    *conn
}

func (w *watchedResponse) Write(p []byte) (int, error) {
	w.conn.endWork()
	defer w.conn.beginWork()
	_ = w.control.SetWriteDeadline(time.Now().Add(writeTimeout))
	n, err := w.ResponseWriter.Write(p)
	_ = w.control.SetWriteDeadline(time.Time{}) // HTTP/2 would end the stream even between writes
	return n, err
}

func (w *watchedResponse) Unwrap() http.ResponseWriter { return w.ResponseWriter }
