package postgres

import (
	"context"
	"database/sql"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/subscriber/subscriber/store"
)

var _ store.Transactor[pgx.Tx] = (*Store)(nil)

// Begin makes the store a [store.Transactor], for steps whose own writes commit
// with their checkpoints. The transaction is READ COMMITTED, since the step's
// lease is renewed while it is open. It is on the program's pool, or else on one
// that is set up as the store's is, and waits for a free connection.
func (s *Store) Begin(ctx context.Context) (pgx.Tx, store.OwnedTx, error) {
	pools, err := s.connections()
	if err != nil {
		return nil, nil, explain(err)
	}
	tx, err := pools.steps.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.ReadCommitted})
	if err != nil {
		return nil, nil, explain(err)
	}
	return stepTx{tx}, &ownedTx{records: s.join(pgxRunner(tx)), commit: tx.Commit, rollback: tx.Rollback}, nil
}

// A stepTx refuses Commit and Rollback, since a step must not end its transaction.
type stepTx struct{ pgx.Tx }

var errNotYours = errors.New("postgres: a step must not end its transaction: it commits with the checkpoint, or rolls back if the step fails")

func (stepTx) Commit(context.Context) error   { return errNotYours }
func (stepTx) Rollback(context.Context) error { return errNotYours }

// SQL returns a [store.Transactor] for steps that use package database/sql.
// db must be on the store's database. A step must not end its transaction.
func (s *Store) SQL(db *sql.DB) store.Transactor[*sql.Tx] { return sqlTransactor{store: s, db: db} }

type sqlTransactor struct {
	store *Store
	db    *sql.DB
}

func (t sqlTransactor) Begin(ctx context.Context) (*sql.Tx, store.OwnedTx, error) {
	// A sql.Tx ends with the context that began it, but ctx may only end the beginning.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, end)
	tx, err := t.db.BeginTx(life, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	stop()
	if err != nil {
		end()
		return nil, nil, explain(err)
	}
	finishWith := func(finish func() error) func(context.Context) error {
		return func(ctx context.Context) error {
			defer end()
			defer context.AfterFunc(ctx, end)()
			return finish()
		}
	}
	return tx, &ownedTx{records: t.store.join(sqlRunner(tx)), commit: finishWith(tx.Commit), rollback: finishWith(tx.Rollback)}, nil
}

// An ownedTx is the store's side of a step's transaction.
type ownedTx struct {
	records          joinedTx
	commit, rollback func(context.Context) error
}

// endIfStalled keeps a worker that is paused between a checkpoint and its commit from keeping the run locked.
var endIfStalled = statement{
	sql: `SELECT FROM subscriber_own_transaction() a, set_config('idle_in_transaction_session_timeout', '5s', true) b`,
}

func (t *ownedTx) Get(ctx context.Context, ids ...string) ([]store.Record, error) {
	return t.records.Get(ctx, ids...)
}

func (t *ownedTx) Write(ctx context.Context, writes ...store.Write) []error {
	if err := t.records.run(ctx, endIfStalled); err != nil {
		return slices.Repeat([]error{err}, len(writes))
	}
	return t.records.Write(ctx, writes...)
}

func (t *ownedTx) Commit(ctx context.Context) error { return explain(t.commit(ctx)) }

func (t *ownedTx) Rollback(ctx context.Context) error {
	err := t.rollback(ctx)
	if errors.Is(err, pgx.ErrTxClosed) || errors.Is(err, sql.ErrTxDone) {
		return nil
	}
	return explain(err)
}
