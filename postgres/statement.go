package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/subscriber/subscriber/internal/groupcommit"
)

// A statement is a query and what to do with its rows. The Go types of its
// arguments give their types in SQL, so the server need not be asked for them.
type statement struct {
	sql     string
	args    []any
	into    []any  // where each row is read to
	eachRow func() // called after each row, unless it is nil
	replan  bool   // it reads a table itself, so a plan must not outlive the table's size
}

// A runner runs a statement: in a transaction of its own, or in the program's.
type runner func(context.Context, statement) error

// rows is what pgx.Rows and sql.Rows have in common.
type rows interface {
	Next() bool
	Scan(into ...any) error
	Err() error
}

func (st statement) read(rows rows) error {
	for rows.Next() {
		if err := rows.Scan(st.into...); err != nil {
			return err
		}
		if st.eachRow != nil {
			st.eachRow()
		}
	}
	return rows.Err()
}

// encode returns the arguments in one of the server's formats, and their types. Null is nil.
// They are written to buffer, which grows as needed.
func (st statement) encode(types *pgtype.Map, format int16, buffer *[]byte) (values [][]byte, oids []uint32, err error) {
	*buffer = slices.Grow((*buffer)[:0], 1) // with no buffer at all, an empty string would be taken for null
	for _, arg := range st.args {
		t, ok := types.TypeForValue(arg)
		if !ok {
			return nil, nil, fmt.Errorf("%T has no type in SQL", arg)
		}
		extended, err := types.Encode(t.OID, format, arg, *buffer)
		if err != nil {
			return nil, nil, err
		}
		var value []byte
		if extended != nil {
			value = extended[len(*buffer):]
			*buffer = extended
		}
		values = append(values, value)
		oids = append(oids, t.OID)
	}
	return values, oids, nil
}

func (s *Store) runAlone(ctx context.Context, st statement) error { return s.transact(ctx, st) }

// transact runs statements as one transaction, in one round trip.
func (s *Store) transact(ctx context.Context, statements ...statement) error {
	db, err := s.ready(ctx)
	if err != nil {
		return explain(err)
	}
	conn, pool, err := s.acquire(ctx)
	if err != nil {
		return explain(err)
	}
	defer conn.Release() // which closes a connection that is left inside a transaction
	err = pipeline(ctx, conn.Conn(), statements, db.direct)
	if conn.Conn().IsClosed() && ctx.Err() == nil && pool != s.programPool {
		pool.Reset() // after a restart, each of the other connections would fail a call too
	}
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok && (answer.Code == "42P01" || answer.Code == "42883") {
		s.forgetSchema() // a table or function is gone: the database was emptied, or a newer release has migrated it
	}
	return explain(err)
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// recycle drops a buffer that one large write has grown, which steady use would otherwise keep for good.
func recycle(buffer *[]byte) {
	if cap(*buffer) <= 2*groupcommit.MaxBytes {
		buffers.Put(buffer)
	}
}

// pipeline prepares statements only on a direct connection, since a pooler would lose them.
func pipeline(ctx context.Context, conn *pgx.Conn, statements []statement, direct bool) error {
	binary := []int16{pgtype.BinaryFormatCode}
	buffer := buffers.Get().(*[]byte)
	defer recycle(buffer)
	var batch pgconn.Batch
	batch.ExecParams("BEGIN ISOLATION LEVEL READ COMMITTED", nil, nil, nil, nil)
	for _, st := range statements {
		values, oids, err := st.encode(conn.TypeMap(), pgtype.BinaryFormatCode, buffer)
		if err != nil {
			return err
		}
		if !direct || st.replan {
			batch.ExecParams(st.sql, values, oids, binary, binary)
			continue
		}
		prepared, err := conn.Prepare(ctx, st.sql, st.sql) // which the connection remembers
		if err != nil {
			return err
		}
		batch.ExecPrepared(prepared.Name, values, binary, binary)
	}
	batch.ExecParams("COMMIT", nil, nil, nil, nil)

	results := conn.PgConn().ExecBatch(ctx, &batch)
	var readErr error
	for i := -1; readErr == nil && results.NextResult(); i++ {
		rows := pgx.RowsFromResultReader(conn.TypeMap(), results.ResultReader())
		if i >= 0 && i < len(statements) { // and not BEGIN or COMMIT
			readErr = statements[i].read(rows)
		}
		rows.Close()
	}
	if err := results.Close(); err != nil {
		return err
	}
	return readErr
}
