package sqlite

import "time"

// clockSlack is how far a commit may be ahead of the time that the file says was reached.
// It saves most commits a page.
const clockSlack = int64(time.Second)

// A clock is the system's, and notices when that is set back. Times are Unix nanoseconds.
type clock struct {
	now     int64 // of the transaction
	reached int64 // as the file has it
	setback int64 // by how much the clock was last set back
}

func (k *clock) load(c *conn) {
	for row := range c.sql(`SELECT reached, setback FROM clock`).rows {
		reached, setback := row.ColumnInt64(0), row.ColumnInt64(1)
		if reached != k.reached || setback != k.setback {
			// Another process has seen the clock since, and due times must not be moved twice.
			*k = clock{reached: reached, setback: setback}
		}
	}
}

// read sets the time of a transaction that has read from the file, and so is later than any commit that it sees.
func (k *clock) read(c *conn) {
	now := time.Now().UnixNano()
	latest := max(k.now, k.reached)
	if now > latest-clockSlack {
		k.now = max(now, latest) // it stands still through a small step back
		return
	}
	// What was due stays due and in order, and leases and fresh delays keep their lengths.
	// A delay from before the time that is now repeated keeps its end.
	latest = max(latest, k.reached+clockSlack)
	setback := latest - now
	c.sql(`UPDATE OR FAIL items SET due = due - ? WHERE queue != '' AND (due <= ? OR level & 1 = 0 OR updated > ?)`).int(setback).int(latest).int(now).run()
	c.sql(`UPDATE rates SET allowed = allowed - ?`).int(setback).run()
	c.sql(`UPDATE clock SET reached = ?, setback = ?`).int(now).int(setback).run()
	if c.err == nil {
		*k = clock{now: now, reached: now, setback: setback}
	}
}

func (k *clock) save(c *conn) {
	if k.now > k.reached+clockSlack {
		k.reached = k.now
		c.sql(`UPDATE clock SET reached = ?`).int(k.now).run()
	}
}

// due returns the time that a write's After stands for.
func (k *clock) due(created int64, after time.Duration) int64 {
	if after >= 0 {
		return k.now + int64(after)
	}
	if created > k.now+clockSlack {
		created -= k.setback
	}
	return min(created+int64(after), k.now)
}
