package status

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

const (
	beatInterval = 10 * time.Second
	// lifetime is how long a daemon that was killed is still reported.
	lifetime = 3 * beatInterval

	daemonKind  = "daemon"
	daemonState = "live"
)

// A Daemon is a process that works on a store.
type Daemon struct {
	Version string `json:"version,omitempty"`
	Config  string `json:"config,omitempty"`
	Listen  string `json:"listen,omitempty"`

	// Beat fills in the rest.
	Host    string    `json:"host"`
	PID     int       `json:"pid"`
	Started time.Time `json:"started"`
	Seen    time.Time `json:"seen,omitzero"`
}

// Beat reports this process as live, with one small write every 10 s, until ctx ends.
func Beat(ctx context.Context, s store.Store, d Daemon, log *slog.Logger) {
	d.Host, _ = os.Hostname() // a report can do without
	d.PID = os.Getpid()
	d.Started = time.Now()
	data, _ := json.Marshal(d) // strings and times always encode
	record := store.Record{ID: daemonKind + ":" + rand.Text(), Kind: daemonKind, State: daemonState, Data: data}
	for swept := false; ; {
		err := beat(ctx, s, &record)
		if err == nil && !swept {
			err = sweep(ctx, s)
			swept = err == nil
		}
		if err != nil && ctx.Err() == nil {
			log.Debug("cannot report this process as live", "error", err)
		}
		if !wake.Sleep(ctx, beatInterval) {
			break
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if current, err := storeio.Lookup(ctx, s, record.ID); err == nil && current.Version != 0 {
		s.Write(ctx, store.Write{Op: store.Delete, Record: current}) // or else it lapses
	}
}

func beat(ctx context.Context, s store.Store, record *store.Record) error {
	ctx, cancel := context.WithTimeout(ctx, beatInterval)
	defer cancel()
	err := s.Write(ctx, store.Write{Record: *record})[0]
	if errors.Is(err, store.ErrConflict) { // the answer to a beat was lost, or the record was swept
		var current store.Record
		current, err = storeio.Lookup(ctx, s, record.ID)
		if err != nil {
			return err
		}
		record.Version = current.Version
		err = s.Write(ctx, store.Write{Record: *record})[0]
	}
	if err == nil {
		record.Version++
	}
	return err
}

// sweep deletes the records of daemons that were killed.
func sweep(ctx context.Context, s store.Store) error {
	ctx, cancel := context.WithTimeout(ctx, beatInterval)
	defer cancel()
	_, lapsed, err := heartbeats(ctx, s)
	for _, record := range lapsed {
		s.Write(ctx, store.Write{Op: store.Delete, Record: record}) // or else the next daemon does it
	}
	return err
}

func heartbeats(ctx context.Context, s store.Store) (live []Daemon, lapsed []store.Record, _ error) {
	now, err := storeio.Now(ctx, s)
	if err != nil {
		return nil, nil, err
	}
	for record, err := range storeio.Walk(ctx, s, store.Filter{Kind: daemonKind, State: daemonState, Limit: 100}) {
		if err != nil {
			return nil, nil, err
		}
		var d Daemon
		if now.Sub(record.Updated).Abs() > lifetime {
			lapsed = append(lapsed, record)
		} else if json.Unmarshal(record.Data, &d) == nil {
			d.Seen = record.Updated
			live = append(live, d)
		}
	}
	return live, lapsed, nil
}
