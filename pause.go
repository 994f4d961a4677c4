package subscriber

import (
	"maps"
	"time"

	"github.com/subscriber/subscriber/internal/pause"
	"github.com/subscriber/subscriber/internal/wake"
)

// watchPauses reads the pauses from the store while there are jobs or pauses.
// An idle subscriber reads them only when a message comes.
func (d *dispatcher) watchPauses() {
	for wake.Sleep(d.stages.Taking, pause.MaxAge) {
		d.mu.Lock()
		needed := d.jobs > 0 || len(d.paused) > 0 || d.pausesAreSlow()
		d.mu.Unlock()
		if needed {
			d.readPauses()
		}
	}
}

// refreshPauses reads the pauses before new messages start. It leaves a slow store
// to watchPauses, since a handler that does not need the store should not wait for it.
func (d *dispatcher) refreshPauses() {
	if d.pauses != nil && !d.pausesAreSlow() {
		d.readPauses()
	}
}

func (d *dispatcher) pausesAreSlow() bool {
	at := d.slowPauseRead.Load()
	return at != nil && time.Since(*at) < 5*time.Second
}

func (d *dispatcher) readPauses() {
	start := time.Now()
	paused := d.pauses.Get(d.stages.Taking)
	if time.Since(start) > time.Second {
		d.slowPauseRead.Store(new(time.Now()))
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if !maps.EqualFunc(paused, d.paused, time.Time.Equal) {
		d.applyPauses(paused)
		d.advance()
	}
}

func (d *dispatcher) applyPauses(paused pause.Set) {
	d.paused = paused
	for name, l := range d.lanes {
		was := l.paused
		l.paused = paused.Has(name.name)
		switch {
		case !l.registered || l.paused == was:
		case l.paused:
			d.runner.Log.Info("handler paused; its messages wait in the store", "handler", name.name)
		default:
			d.runner.Log.Info("handler resumed", "handler", name.name)
		}
	}
}
