package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/jackc/pgx/v5"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/recipe"
)

func (s *shop) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("PUT /orders/{id}", func(w http.ResponseWriter, r *http.Request) {
		var order Order
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<16)).Decode(&order); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		order.ID = r.PathValue("id")
		answer(w, "accepted", s.place(r.Context(), order))
	})
	mux.HandleFunc("POST /orders/{id}/payment", func(w http.ResponseWriter, r *http.Request) {
		answer(w, "accepted", s.pay(r.Context(), r.PathValue("id")))
	})
	mux.HandleFunc("GET /orders/{id}", func(w http.ResponseWriter, r *http.Request) {
		var state string
		err := s.pool.QueryRow(r.Context(), "SELECT state FROM orders WHERE id = $1", r.PathValue("id")).Scan(&state)
		answer(w, state, err)
	})
	return mux
}

func answer(w http.ResponseWriter, text string, err error) {
	switch {
	case errors.Is(err, pgx.ErrNoRows), errors.Is(err, subscriber.ErrNotFound):
		http.Error(w, "no such order", http.StatusNotFound)
	case errors.Is(err, recipe.ErrInvalid):
		http.Error(w, err.Error(), http.StatusBadRequest)
	case errors.Is(err, recipe.ErrConflict):
		http.Error(w, err.Error(), http.StatusConflict)
	case err != nil:
		slog.Error("a request failed", "error", err)
		http.Error(w, "try again", http.StatusServiceUnavailable)
	default:
		fmt.Fprintln(w, text)
	}
}
