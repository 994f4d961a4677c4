package main

import (
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/subscribertest"
)

func TestRepeatedRequestsBookAnOrderOnce(t *testing.T) {
	database := testenv.Postgres(t).Database(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	served := make(chan error, 1)
	go func() { served <- serve(t.Context(), database, listener) }()
	t.Cleanup(func() { expect.NoError(t, <-served) })
	call := func(method, path, body string) string {
		request, err := http.NewRequestWithContext(t.Context(), method, "http://"+listener.Addr().String()+path, strings.NewReader(body))
		expect.NoError(t, err)
		response, err := http.DefaultClient.Do(request)
		expect.NoError(t, err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		expect.NoError(t, err)
		return strings.TrimSpace(string(text))
	}

	expect.Equal(t, "a payment ahead of its order", call("POST", "/orders/17/payment", ""), "no such order")
	for range 2 {
		expect.Equal(t, "the order", call("PUT", "/orders/17", `{"customer": "ada@example.com", "amount": 4200}`), "accepted")
	}
	expect.Equal(t, "state", call("GET", "/orders/17", ""), "placed")
	for range 2 {
		expect.Equal(t, "the payment", call("POST", "/orders/17/payment", ""), "accepted")
	}
	subscribertest.Eventually(t, "the receipt is sent", func() bool { return call("GET", "/orders/17", "") == "complete" })

	conn, err := pgx.Connect(t.Context(), database)
	expect.NoError(t, err)
	defer conn.Close(t.Context())
	var booked []int64
	expect.NoError(t, conn.QueryRow(t.Context(), "SELECT array_agg(amount) FROM ledger").Scan(&booked))
	expect.Equal(t, "the ledger", booked, []int64{4200})
}
