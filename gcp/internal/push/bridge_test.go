package push_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/gcp"
	"github.com/subscriber/subscriber/gcp/internal/push"
	"github.com/subscriber/subscriber/gcp/internal/pushtest"
	"github.com/subscriber/subscriber/internal/expect"
)

const deadline = 10 * time.Minute

func newBridge(t *testing.T) *push.Bridge {
	gate := push.NewGate("q", gcp.PushAuth{Token: "t"}, 10, pushtest.Quiet)
	b := push.NewBridge(gate, deadline, func(_ *http.Request, body []byte, r *push.Receipt) (*subscriber.Delivery, string, error) {
		if len(body) == 0 {
			return nil, "", errors.New("empty")
		}
		return &subscriber.Delivery{ID: string(body), Receipt: r}, string(body), nil
	})
	t.Cleanup(b.Close)
	return b
}

// post returns once the push is answered or waits.
func post(ctx context.Context, b *push.Bridge, body string) <-chan int {
	return pushtest.Serve(b, httptest.NewRequestWithContext(ctx, http.MethodPost, "/?token=t", strings.NewReader(body)))
}

func answered(t *testing.T, code <-chan int, want int, after time.Duration) {
	t.Helper()
	start := time.Now()
	if got := <-code; got != want || time.Since(start) != after {
		t.Errorf("got %d after %v, want %d after %v", got, time.Since(start), want, after)
	}
}

func expectNone(t *testing.T, b *push.Bridge) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	got, err := b.Receive(ctx, 1)
	expect.NoError(t, err)
	expect.Equal(t, "further deliveries", len(got), 0)
}

func TestBridge(t *testing.T) {
	for name, check := range map[string]func(*testing.T, *push.Bridge){
		"held until acked": func(t *testing.T, b *push.Bridge) {
			code := post(t.Context(), b, "a")
			d := pushtest.Next(t, b)
			time.Sleep(time.Hour)
			if len(code) > 0 {
				t.Fatal("answered before the ack")
			}
			expect.NoError(t, d.Ack(t.Context()))
			expect.NoError(t, d.Ack(t.Context()))
			answered(t, code, http.StatusNoContent, 0)
			expect.NoError(t, d.Lost.Err())
		},
		"release delays the refusal": func(t *testing.T, b *push.Bridge) {
			code := post(t.Context(), b, "a")
			expect.NoError(t, pushtest.Next(t, b).Release(t.Context(), time.Minute))
			answered(t, code, http.StatusConflict, time.Minute)
		},
		"lost with its request": func(t *testing.T, b *push.Bridge) {
			ctx, cancel := context.WithCancel(t.Context())
			post(ctx, b, "a")
			d := pushtest.Next(t, b)
			cancel()
			<-d.Lost.Done()
			if err := d.Ack(t.Context()); !errors.Is(err, subscriber.ErrLeaseLost) {
				t.Errorf("Ack: %v", err)
			}
			answered(t, post(t.Context(), b, "a"), http.StatusNoContent, 0) // the work is done
		},
		"not received": func(t *testing.T, b *push.Bridge) {
			answered(t, post(t.Context(), b, "a"), http.StatusInternalServerError, deadline)
		},
		"a redelivery joins the work": func(t *testing.T, b *push.Bridge) {
			ctx, hangUp := context.WithCancel(t.Context())
			post(ctx, b, "a")
			d := pushtest.Next(t, b)
			var codes []<-chan int
			for range 9 {
				codes = append(codes, post(t.Context(), b, "a"))
			}
			answered(t, codes[0], http.StatusInternalServerError, 0) // one too many to stay open
			hangUp()
			expectNone(t, b)
			expect.NoError(t, d.Lost.Err())
			expect.NoError(t, d.Ack(t.Context()))
			for _, code := range codes[1:] {
				answered(t, code, http.StatusNoContent, 0)
			}
		},
		"a redelivery keeps a waiting push's place": func(t *testing.T, b *push.Bridge) {
			post(t.Context(), b, "a")
			time.Sleep(deadline - time.Second)
			redelivery := post(t.Context(), b, "a")
			time.Sleep(time.Minute)
			expect.NoError(t, pushtest.Next(t, b).Release(t.Context(), time.Minute))
			answered(t, redelivery, http.StatusConflict, time.Minute)
			expectNone(t, b)
			post(t.Context(), b, "a")
			expect.Equal(t, "delivered after the release", pushtest.Next(t, b).ID, "a")
		},
		"a redelivery after an ack that may be unheard": func(t *testing.T, b *push.Bridge) {
			post(t.Context(), b, "a")
			d := pushtest.Next(t, b)
			time.Sleep(time.Minute)
			expect.NoError(t, d.Ack(t.Context()))
			answered(t, post(t.Context(), b, "a"), http.StatusNoContent, 0)
			time.Sleep(time.Hour)
			for range 2 { // forgotten by now, and then too quick to have gone unheard
				post(t.Context(), b, "a")
				expect.NoError(t, pushtest.Next(t, b).Ack(t.Context()))
			}
		},
		"closed": func(t *testing.T, b *push.Bridge) {
			held, waiting := post(t.Context(), b, "a"), post(t.Context(), b, "b")
			d := pushtest.Next(t, b)
			b.Close()
			for _, code := range []<-chan int{held, waiting, post(t.Context(), b, "c")} {
				answered(t, code, http.StatusInternalServerError, 0)
			}
			<-d.Lost.Done()
		},
		"bad input": func(t *testing.T, b *push.Bridge) {
			answered(t, post(t.Context(), b, "eleven long"), http.StatusRequestEntityTooLarge, 0)
			answered(t, post(t.Context(), b, ""), http.StatusBadRequest, 0)
		},
		"bounded, oldest first": func(t *testing.T, b *push.Bridge) {
			post(t.Context(), b, "first")
			for i := range 1023 {
				post(t.Context(), b, strconv.Itoa(i))
			}
			expect.Equal(t, "answers to a redelivery, which needs no room", len(post(t.Context(), b, "first")), 0)
			answered(t, post(t.Context(), b, "b"), http.StatusServiceUnavailable, 0)
			if got, err := b.Receive(t.Context(), 3); err != nil || len(got) != 3 || got[0].ID != "first" {
				t.Fatalf("received %v, %v", got, err)
			}
			synctest.Wait()
			if len(post(t.Context(), b, "c")) > 0 {
				t.Error("refused although there was room again")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { check(t, newBridge(t)) })
		})
	}
}

func TestBrokenConnectionLosesDelivery(t *testing.T) {
	b := newBridge(t)
	server := httptest.NewServer(b)
	defer server.Close()
	go func() {
		if response, err := http.Post(server.URL+"?token=t", "", strings.NewReader("a")); err == nil {
			response.Body.Close()
		}
	}()
	d := pushtest.Next(t, b)
	server.CloseClientConnections()
	<-d.Lost.Done()
	if err := d.Ack(t.Context()); !errors.Is(err, subscriber.ErrLeaseLost) {
		t.Errorf("Ack: %v", err)
	}
}

func TestStalledBodyIsCut(t *testing.T) {
	server := httptest.NewServer(newBridge(t))
	t.Cleanup(server.Close)
	for token, want := range map[string]int{"t": http.StatusRequestTimeout, "wrong": http.StatusUnauthorized} {
		t.Run(token, func(t *testing.T) {
			t.Parallel()
			conn, err := net.Dial("tcp", server.Listener.Addr().String())
			expect.NoError(t, err)
			defer conn.Close()
			expect.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
			_, err = fmt.Fprintf(conn, "POST /?token=%s HTTP/1.1\r\nHost: worker\r\nContent-Length: 9\r\n\r\nhalf", token)
			expect.NoError(t, err)
			response, err := http.ReadResponse(bufio.NewReader(conn), nil)
			expect.NoError(t, err)
			defer response.Body.Close()
			expect.Equal(t, "status", response.StatusCode, want)
		})
	}
}

func TestReceiveWithoutAuthentication(t *testing.T) {
	for _, auth := range []gcp.PushAuth{{}, {Audience: "a"}, {ServiceAccount: "a@b"}} {
		_, err := push.NewBridge(push.NewGate("q", auth, 10, nil), deadline, nil).Receive(t.Context(), 1)
		if !errors.Is(err, subscriber.ErrRefused) {
			t.Errorf("%+v: %v", auth, err)
		}
	}
}
