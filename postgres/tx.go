package postgres

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/subscriber/subscriber/internal/groupcommit"
	"github.com/subscriber/subscriber/store"
)

// Tx lets starts, signals and sends join a transaction of the program's own, so
// that they happen only if it commits. It must be on the store's database, and
// may have any isolation level.
func (s *Store) Tx(tx pgx.Tx) store.Tx { return s.join(pgxRunner(tx)) }

// SQLTx is [Store.Tx] for package database/sql.
func (s *Store) SQLTx(tx *sql.Tx) store.Tx { return s.join(sqlRunner(tx)) }

// A joinedTx reads and writes records in a program's transaction.
type joinedTx struct{ run runner }

func (s *Store) join(run runner) joinedTx {
	return joinedTx{run: func(ctx context.Context, st statement) error {
		db, err := s.ready(ctx)
		if err != nil {
			return explain(err)
		}
		// The statement calls one of the store's functions, which the program's search path may lack.
		st.sql = strings.Replace(st.sql, "subscriber_", db.schema+".subscriber_", 1)
		return explain(run(ctx, st))
	}}
}

func (t joinedTx) Get(ctx context.Context, ids ...string) ([]store.Record, error) {
	return get(ctx, t.run, ids, true)
}

func (t joinedTx) Write(ctx context.Context, writes ...store.Write) []error {
	// With one caller, a committer only checks the writes and splits them into batches.
	batcher := groupcommit.New(func(ctx context.Context, batch []store.Write) ([]error, error) {
		results, _, err := writeBatch(ctx, t.run, "", batch)
		return results, err
	}, 1)
	return outlastBusy(ctx, writes, batcher.Write)
}

func pgxRunner(tx pgx.Tx) runner {
	return func(ctx context.Context, st statement) error {
		// This mode prepares nothing, so it leaves nothing behind and works through a pooler.
		rows, err := tx.Query(ctx, st.sql, append([]any{pgx.QueryExecModeExec}, st.args...)...)
		if err != nil {
			return err
		}
		defer rows.Close()
		return st.read(rows)
	}
}

// sqlRunner passes arrays as text in both directions, which every driver can.
func sqlRunner(tx *sql.Tx) runner {
	types := pgtype.NewMap()
	return func(ctx context.Context, st statement) error {
		values, _, err := st.encode(types, pgtype.TextFormatCode, new([]byte))
		if err != nil {
			return err
		}
		args := make([]any, len(values))
		for i, value := range values {
			if value != nil {
				args[i] = string(value)
			}
		}
		for i, target := range st.into {
			switch target.(type) {
			case *[]int64, *[]string, *[][]byte:
				st.into[i] = types.SQLScanner(target)
			}
		}
		rows, err := tx.QueryContext(ctx, st.sql, args...)
		if err != nil {
			return err
		}
		return errors.Join(st.read(rows), rows.Close())
	}
}
