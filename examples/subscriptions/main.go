// Command subscriptions is a subscription service on one SQLite file: orders that
// wait for the payment provider's webhook, refunds, VIPs first, a trial mail after
// eleven days, and nightly renewals. flows.go has all of that.
//
//	go run ./examples/subscriptions
//	curl -X PUT localhost:8080/orders/17 -d '{"customer": "c-1", "plan": "pro"}'
//	curl localhost:8080/orders/17/payment -d '{"settled": true}'
//	curl -X DELETE localhost:8080/orders/17
//
// It listens on loopback and checks no caller. Package webhook checks a real provider's signature.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"net/http"
	"os"
	"os/signal"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/sqlite"
)

func main() {
	if err := serve(); err != nil {
		log.Fatal(err)
	}
}

func serve() error {
	db := sqlite.New("subscriptions.db")
	defer db.Close()
	engine := recipe.NewEngine(db)
	flows := newFlows(newShop(os.Stdout))
	flows.addTo(engine)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	server := &http.Server{Addr: "127.0.0.1:8080", Handler: routes(engine, flows), ReadTimeout: 10 * time.Second}
	defer server.Close()
	go func() {
		log.Print(server.ListenAndServe())
		stop()
	}()
	return engine.Run(ctx)
}

func routes(engine *recipe.Engine, flows flows) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("PUT /orders/{id}", withBody(func(r *http.Request, order Order) error {
		_, err := flows.order.Start(r.Context(), engine, order, recipe.WithID(r.PathValue("id")))
		return err
	}))
	mux.Handle("POST /orders/{id}/payment", withBody(func(r *http.Request, payment Payment) error {
		return flows.paid.Send(r.Context(), engine, r.PathValue("id"), payment)
	}))
	mux.HandleFunc("DELETE /orders/{id}", func(w http.ResponseWriter, r *http.Request) {
		answer(w, engine.Cancel(r.Context(), r.PathValue("id")))
	})
	return mux
}

func withBody[T any](handle func(*http.Request, T) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var body T
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<20)).Decode(&body); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		answer(w, handle(r, body))
	}
}

func answer(w http.ResponseWriter, err error) {
	switch {
	case err == nil:
		w.WriteHeader(http.StatusAccepted)
	case errors.Is(err, subscriber.ErrNotFound):
		http.Error(w, err.Error(), http.StatusNotFound)
	case errors.Is(err, recipe.ErrConflict):
		http.Error(w, err.Error(), http.StatusConflict)
	default:
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}
