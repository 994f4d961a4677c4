// Package health tells a hiccup of a back end from an outage.
package health

import (
	"fmt"
	"sync/atomic"
	"time"
)

// Patience is how long a back end may fail before it counts as down.
const Patience = 15 * time.Second

// A Monitor follows the calls to one back end. The zero value is healthy.
type Monitor struct{ outage atomic.Pointer[outage] }

type outage struct {
	since time.Time
	err   error
}

// Report notes the result of a call that began at start.
func (m *Monitor) Report(start time.Time, err error) {
	switch o := m.outage.Load(); {
	case err == nil && o != nil:
		m.outage.Store(nil)
	case err != nil && o != nil:
		m.outage.Store(&outage{o.since, err})
	case err != nil:
		m.outage.Store(&outage{start, err})
	}
}

// Failing reports whether the last call failed.
func (m *Monitor) Failing() bool { return m.outage.Load() != nil }

// Err returns an error if every call has failed for Patience.
func (m *Monitor) Err(what string) error {
	if o := m.outage.Load(); o != nil && time.Since(o.since) >= Patience {
		return fmt.Errorf("%s has failed for %v: %w", what, time.Since(o.since).Round(time.Second), o.err)
	}
	return nil
}
