package push_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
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

func newBridge(t *testing.T) *push.Bridge {
	gate := push.NewGate("q", gcp.PushAuth{Token: "t"}, 10, pushtest.Quiet)
	b := push.NewBridge(gate, func(_ *http.Request, body []byte, r *push.Receipt) (*subscriber.Delivery, error) {
		if len(body) == 0 {
			return nil, errors.New("empty")
		}
		return &subscriber.Delivery{ID: string(body), Receipt: r}, nil
	})
	t.Cleanup(b.Close)
	return b
}

// post returns once the push is answered or waits.
func post(ctx context.Context, b *push.Bridge, body string) <-chan int {
	code := make(chan int, 1)
	go func() {
		w := httptest.NewRecorder()
		b.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodPost, "/?token=t", strings.NewReader(body)))
		code <- w.Code
	}()
	synctest.Wait()
	return code
}

func answered(t *testing.T, code <-chan int, want int, after time.Duration) {
	t.Helper()
	start := time.Now()
	if got := <-code; got != want || time.Since(start) != after {
		t.Errorf("got %d after %v, want %d after %v", got, time.Since(start), want, after)
	}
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
		},
		"not received": func(t *testing.T, b *push.Bridge) {
			answered(t, post(t.Context(), b, "a"), http.StatusInternalServerError, 30*time.Second)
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
			for range 1023 {
				post(t.Context(), b, "a")
			}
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

func TestReceiveWithoutAuthentication(t *testing.T) {
	for _, auth := range []gcp.PushAuth{{}, {Audience: "a"}, {ServiceAccount: "a@b"}} {
		_, err := push.NewBridge(push.NewGate("q", auth, 10, nil), nil).Receive(t.Context(), 1)
		if !errors.Is(err, subscriber.ErrRefused) {
			t.Errorf("%+v: %v", auth, err)
		}
	}
}
