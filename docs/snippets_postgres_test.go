package docs

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/postgres"
	"github.com/subscriber/subscriber/recipe"
)

func _(ctx context.Context) error {
	st := postgres.New("postgres://worker:password@db.example.com/jobs?sslmode=verify-full")
	defer st.Close()
	s := subscriber.New(st.Queue("chores"), subscriber.WithStore(st))
	return s.Run(ctx)
}

func _(ctx context.Context, pool *pgxpool.Pool, st *postgres.Store, engine *recipe.Engine, order struct{ ID string }) error {
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "INSERT INTO orders (id) VALUES ($1)", order.ID); err != nil {
			return err
		}
		_, err := engine.Start(ctx, "order", order, recipe.WithID(order.ID), recipe.InTx(st.Tx(tx)))
		return err
	})
}

func _(st *postgres.Store) recipe.AnyStep {
	type Order struct{ Amount int }
	book := recipe.Transact("book", st, func(ctx context.Context, tx pgx.Tx, run *recipe.Run[Order]) (int64, error) {
		var entry int64
		err := tx.QueryRow(ctx, "INSERT INTO ledger (amount) VALUES ($1) RETURNING id", run.Input.Amount).Scan(&entry)
		return entry, err
	})
	return book
}
