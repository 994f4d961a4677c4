package health

import (
	"context"
	"errors"
	"time"

	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/store"
)

// Answered reports whether a store has said what became of a call.
func Answered(err error) bool {
	return err == nil || errors.Is(err, store.ErrConflict) || errors.Is(err, store.ErrTooLarge)
}

// ReportStore notes the result of a call to a store, unless its caller gave it up.
func (m *Monitor) ReportStore(ctx context.Context, start time.Time, err error) {
	if Answered(err) {
		m.Report(start, nil)
	} else if ctx.Err() == nil {
		m.Report(start, err)
	}
}

// Write makes one write, and notes how it went.
func (m *Monitor) Write(ctx context.Context, w *storeio.Writer, write store.Write) error {
	start := time.Now()
	err := w.Write(ctx, write)
	m.ReportStore(ctx, start, err)
	return err
}

// Probe learns whether a store takes writes, with one that changes nothing.
func (m *Monitor) Probe(ctx context.Context, w *storeio.Writer) {
	_ = m.Write(ctx, w, store.Write{Op: store.Patch, Record: store.Record{ID: "probe", Version: 1}})
}
