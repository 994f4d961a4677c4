package httpserver_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/test/bufconn"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/httpserver"
)

// A rig is a server on a network in memory, so that its clock is the test's.
type rig struct {
	t        *testing.T
	network  *bufconn.Listener
	mu       sync.Mutex
	now, top int // handlers that hold a whole body
}

func serve(t *testing.T, connections int) *rig {
	g := &rig{t: t, network: bufconn.Listen(64 << 10)}
	server := httpserver.Serve(g.network, connections, httpserver.LimitBodies(g), slog.New(slog.DiscardHandler))
	t.Cleanup(func() {
		expect.NoError(t, server.Close())
		time.Sleep(time.Hour) // lets the timers of closed connections run out
	})
	return g
}

func (g *rig) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/refuse" {
		http.Error(w, "no token", http.StatusUnauthorized)
		return
	}
	n, err := io.Copy(io.Discard, r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if r.URL.Path == "/push" {
		httpserver.StayOpen(r)
	}
	g.count(1)
	defer g.count(-1)
	work, _ := time.ParseDuration(r.URL.RawQuery)
	select {
	case <-time.After(work):
		fmt.Fprint(w, r.Proto, " ", n)
	case <-r.Context().Done():
	}
}

func (g *rig) count(change int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.now += change
	g.top = max(g.top, g.now)
}

func (g *rig) client(proto string) *http.Client {
	var protocols http.Protocols
	protocols.SetHTTP1(proto == "HTTP/1.1")
	protocols.SetUnencryptedHTTP2(proto == "HTTP/2.0")
	transport := &http.Transport{Protocols: &protocols, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return g.network.DialContext(ctx)
	}}
	g.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

// post returns the status and body of the answer, or the error.
func post(client *http.Client, path string, body io.Reader) string {
	response, err := client.Post("http://127.0.0.1"+path, "", body)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(answer))
}

// stall sends the start of a request.
func (g *rig) stall(path string) net.Conn {
	conn, err := g.network.Dial()
	expect.NoError(g.t, err)
	g.t.Cleanup(func() { conn.Close() })
	fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: test\r\nContent-Length: 100000\r\n\r\nstart", path)
	return conn
}

func eachProtocol(t *testing.T, test func(t *testing.T, proto string)) {
	for _, proto := range []string{"HTTP/1.1", "HTTP/2.0"} {
		t.Run(proto, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, proto) }) })
	}
}

func TestStalledBodyIsCut(t *testing.T) {
	for path, status := range map[string]string{"/": "408", "/refuse": "401"} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			answer, err := io.ReadAll(serve(t, 10).stall(path))
			expect.NoError(t, err)
			expect.Contains(t, string(answer), "HTTP/1.1 "+status)
			expect.Between(t, "time until the connection closed", time.Since(start), time.Second, 11*time.Second)
		})
	}
}

func TestStalledStreamIsCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		body, sender := io.Pipe()
		defer sender.Close()
		expect.Contains(t, post(serve(t, 10).client("HTTP/2.0"), "/", body), "408", "stalled")
	})
}

func TestTrickleIsCutButASlowLineIsNot(t *testing.T) {
	for perSecond, want := range map[int]string{1: "408", 9000: "200"} {
		synctest.Test(t, func(t *testing.T) {
			conn := serve(t, 10).stall("/")
			go func() {
				for left := 100_000 - len("start"); left > 0; left -= perSecond {
					time.Sleep(time.Second)
					if _, err := conn.Write(make([]byte, min(left, perSecond))); err != nil {
						return
					}
				}
			}()
			status, err := bufio.NewReader(conn).ReadString('\n')
			expect.NoError(t, err)
			expect.Contains(t, status, want)
		})
	}
}

func TestStalledClientsMakeWayButWorkDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := serve(t, 20)
		pushed := make(chan string)
		go func() { pushed <- post(g.client("HTTP/1.1"), "/push?30m", strings.NewReader("job")) }()
		synctest.Wait()
		start := time.Now()
		for range 200 {
			g.stall("/")
		}
		expect.Equal(t, "health check", post(g.client("HTTP/1.1"), "/", nil), "200 HTTP/1.1 0")
		expect.Between(t, "its wait", time.Since(start), time.Second, 5*time.Second)
		expect.Equal(t, "push", <-pushed, "200 HTTP/1.1 3")
	})
}

func TestLargeBodiesTakeTurns(t *testing.T) {
	body := make([]byte, 800_000)
	for path, atOnce := range map[string]int{"/?1s": 41, "/push?30m": 50} {
		eachProtocol(t, func(t *testing.T, proto string) {
			g := serve(t, 100)
			client := g.client(proto)
			var senders sync.WaitGroup
			for range 50 {
				senders.Go(func() {
					expect.Equal(t, "answer", post(client, path, bytes.NewReader(body)), "200 "+proto+" 800000")
				})
			}
			senders.Wait()
			expect.Equal(t, "bodies in progress at "+path, g.top, atOnce)
		})
	}
}

func TestFullBudgetRefusesOnlyLargeBodies(t *testing.T) {
	large := make([]byte, 100_000)
	eachProtocol(t, func(t *testing.T, proto string) {
		client := serve(t, 100).client(proto)
		var senders sync.WaitGroup
		for range 8 {
			senders.Go(func() { post(client, "/?5m", io.MultiReader(bytes.NewReader(large))) }) // of unknown length
		}
		synctest.Wait()
		expect.Contains(t, post(client, "/", strings.NewReader("small")), "200")
		expect.Contains(t, post(client, "/", bytes.NewReader(large)), "503", "try again")
		senders.Wait()
		expect.Contains(t, post(client, "/", bytes.NewReader(large)), "200")
	})
}

func TestSlowSendersGiveUpTheirShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := serve(t, 100)
		for range 2 {
			conn, err := g.network.Dial()
			expect.NoError(t, err)
			defer conn.Close()
			go func() {
				_, err := fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n", 16<<20)
				for err == nil {
					_, err = conn.Write(make([]byte, 20_000))
					time.Sleep(time.Second)
				}
			}()
		}
		time.Sleep(time.Minute)
		start := time.Now()
		expect.Contains(t, post(g.client("HTTP/1.1"), "/", bytes.NewReader(make([]byte, 100_000))), "200")
		expect.Between(t, "its wait", time.Since(start), time.Second, 10*time.Second)
	})
}

func TestListen(t *testing.T) {
	server, err := httpserver.Listen("127.0.0.1:0", http.NotFoundHandler(), slog.New(slog.DiscardHandler))
	expect.NoError(t, err)
	response, err := http.Get("http://" + server.Addr().String())
	expect.NoError(t, err)
	response.Body.Close()
	expect.Equal(t, "status", response.StatusCode, http.StatusNotFound)
	expect.NoError(t, server.Close())
}
