package postgres

import (
	"context"
	"hash/crc32"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/subscriber/subscriber/store"
)

// dropStalled has the server end a transaction whose client is paused or cut
// off, because other workers wait for its locks.
const dropStalled = `SELECT
	set_config('idle_in_transaction_session_timeout', '5s', true),
	set_config('tcp_user_timeout', '5s', true)`

// claimSQL claims at the time $4, or now if that is null. As in writeSQL, the
// join keeps the order of the outer rows.
const claimSQL = `
WITH picked AS MATERIALIZED (
	SELECT id FROM subscriber_records
	WHERE ` + inQueue + ` AND queue = $1 AND due <= coalesce($4, now())
	ORDER BY due, created LIMIT $2
	FOR UPDATE SKIP LOCKED
)
UPDATE subscriber_records r SET
	version = version + 1, attempts = attempts + 1, leased = true,
	due = coalesce($4, now()) + $3::interval, updated = coalesce($4, now())
FROM picked WHERE r.id = ANY (ARRAY[picked.id])
RETURNING ` + columns

// limitsSQL returns the time, the queue's next allowed time, and up to $3 live leases that end within $2.
const limitsSQL = `
SELECT statement_timestamp(), (SELECT allowed FROM subscriber_queues WHERE queue = $1), count(*) FROM (
	SELECT FROM subscriber_records
	WHERE ` + inQueue + ` AND queue = $1 AND leased
		AND due > statement_timestamp() AND due <= statement_timestamp() + $2::interval
	LIMIT $3
) leases`

const spendSQL = `INSERT INTO subscriber_queues VALUES ($1, $2) ON CONFLICT (queue) DO UPDATE SET allowed = $2`

// Claim implements [store.Store].
func (s *Store) Claim(ctx context.Context, c store.Claim) (claimed []store.Record, err error) {
	b := begin()
	b.Queue(dropStalled)
	if c.Limited() {
		err = s.use(ctx, func(conn *pgx.Conn) error { return claimLimited(ctx, conn, b, c, &claimed) })
	} else {
		collect(b.Queue(claimSQL, c.Queue, c.Max, c.Lease, nil), &claimed)
		err = s.commit(ctx, b)
	}
	if err != nil {
		return nil, err
	}
	return claimed, nil
}

// claimLimited holds the queue's lock from reading its limits until the commit.
func claimLimited(ctx context.Context, conn *pgx.Conn, b *pgx.Batch, c store.Claim, claimed *[]store.Record) error {
	var now time.Time
	var allowed pgtype.Timestamptz
	var leases int
	b.Queue(`SELECT pg_advisory_xact_lock($1, $2)`, queueLock, int32(crc32.ChecksumIEEE([]byte(c.Queue))))
	scan(b.Queue(limitsSQL, c.Queue, c.Horizon(now).Sub(now), c.Concurrency), &now, &allowed, &leases)
	if err := conn.SendBatch(ctx, b).Close(); err != nil {
		return err
	}

	b = new(pgx.Batch)
	if n := c.Admit(now, allowed.Time, leases); n > 0 {
		collect(b.Queue(claimSQL, c.Queue, n, c.Lease, now), claimed)
		if c.Interval > 0 { // what is spent depends on how many there were
			if err := conn.SendBatch(ctx, b).Close(); err != nil {
				return err
			}
			b = new(pgx.Batch)
		}
	}
	if len(*claimed) > 0 {
		// The server keeps microseconds, and rounding down would pass the rate.
		b.Queue(spendSQL, c.Queue, c.Spend(now, allowed.Time, len(*claimed)).Add(time.Microsecond-1).Truncate(time.Microsecond))
	}
	b.Queue("COMMIT")
	return conn.SendBatch(ctx, b).Close()
}
