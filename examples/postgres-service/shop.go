package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/postgres"
	"github.com/subscriber/subscriber/recipe"
)

const tables = `
CREATE TABLE IF NOT EXISTS orders (id text PRIMARY KEY, customer text NOT NULL, state text NOT NULL DEFAULT 'placed');
CREATE TABLE IF NOT EXISTS ledger (entry bigserial PRIMARY KEY, order_id text NOT NULL, amount bigint NOT NULL)`

// Order is the input of a run.
type Order struct {
	ID       string `json:"id"`
	Customer string `json:"customer"`
	Amount   int64  `json:"amount"`
}

type shop struct {
	pool   *pgxpool.Pool
	store  *postgres.Store
	engine *recipe.Engine
	orders *recipe.Flow[Order]
	mail   *subscriber.Client
	mailer *subscriber.Subscriber
}

func newShop(pool *pgxpool.Pool) *shop {
	st := postgres.FromPool(pool)
	s := &shop{
		pool:   pool,
		store:  st,
		engine: recipe.NewEngine(st),
		mail:   subscriber.NewClient(st.Queue("mail")),
		mailer: subscriber.New(st.Queue("mail"), subscriber.WithStore(st)),
	}
	s.orders = recipe.Of[Order]("order",
		recipe.Await[struct{}]("paid", 72*time.Hour),
		recipe.Transact("book", st, s.book),
	)
	s.engine.Add(s.orders.Recipe)
	s.mailer.HandleFunc("receipt", subscriber.Match{"mail": "receipt"}, s.sendReceipt)
	return s
}

// place stores an order and starts its run: both or neither. Repeating it changes nothing.
func (s *shop) place(ctx context.Context, order Order) error {
	return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "INSERT INTO orders (id, customer) VALUES ($1, $2) ON CONFLICT DO NOTHING", order.ID, order.Customer)
		if err != nil {
			return err
		}
		_, err = s.orders.Start(ctx, s.engine, order, recipe.WithID(order.ID), recipe.InTx(s.store.Tx(tx)))
		return err
	})
}

// pay marks an order as paid and lets its run go on: both or neither.
func (s *shop) pay(ctx context.Context, id string) error {
	return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "UPDATE orders SET state = 'paid' WHERE id = $1 AND state = 'placed'", id); err != nil {
			return err
		}
		_, err := s.engine.Signal(ctx, id, "paid", nil, recipe.InTx(s.store.Tx(tx)))
		return err
	})
}

// book commits with its own checkpoint, so no crash can book an order twice or queue two receipts.
func (s *shop) book(ctx context.Context, tx pgx.Tx, run *recipe.Run[Order]) (entry int64, err error) {
	order := run.Input
	err = tx.QueryRow(ctx, "INSERT INTO ledger (order_id, amount) VALUES ($1, $2) RETURNING entry", order.ID, order.Amount).Scan(&entry)
	if err != nil {
		return 0, err
	}
	receipt := subscriber.Message{Headers: map[string]string{"mail": "receipt"}, Body: []byte(order.ID)}
	return entry, s.mail.Send(ctx, receipt, subscriber.InTx(s.store.Tx(tx)))
}

// sendReceipt stands in for a call to a mail service.
func (s *shop) sendReceipt(ctx context.Context, req *subscriber.Request) (subscriber.Message, error) {
	id := string(req.Body)
	slog.InfoContext(ctx, "mailing a receipt", "order", id)
	_, err := s.pool.Exec(ctx, "UPDATE orders SET state = 'complete' WHERE id = $1", id)
	return subscriber.Message{}, err
}
