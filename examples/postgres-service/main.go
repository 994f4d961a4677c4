// Command postgres-service is a shop that needs nothing but PostgreSQL. Its
// tables, its queue and its runs are all in one database.
//
//	DATABASE_URL=postgres://localhost/shop go run ./examples/postgres-service
//	curl -X PUT localhost:8080/orders/17 -d '{"customer": "ada@example.com", "amount": 4200}'
//	curl -X POST localhost:8080/orders/17/payment
//	curl localhost:8080/orders/17
package main

import (
	"cmp"
	"context"
	"errors"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"
)

func main() {
	listener, err := net.Listen("tcp", cmp.Or(os.Getenv("LISTEN"), "127.0.0.1:8080"))
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = serve(ctx, os.Getenv("DATABASE_URL"), listener)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// serve takes requests and does the work behind them, until ctx ends.
func serve(ctx context.Context, databaseURL string, listener net.Listener) error {
	if databaseURL == "" {
		return errors.New("DATABASE_URL is not set")
	}
	pool, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer pool.Close()
	if _, err := pool.Exec(ctx, tables); err != nil {
		return err
	}
	s := newShop(pool)
	defer s.store.Close()

	server := &http.Server{Handler: s.routes(), ReadTimeout: 10 * time.Second}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.engine.Run(ctx) })
	group.Go(func() error { return s.mailer.Run(ctx) })
	group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	group.Go(func() error {
		<-ctx.Done()
		return server.Shutdown(context.WithoutCancel(ctx))
	})
	return group.Wait()
}
