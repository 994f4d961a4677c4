//go:build unix

package faultrun

import (
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/subscriber/subscriber/internal/storequeue"
)

func (r *rig) killInHandler()  { r.kill(r.messageBait()) }
func (r *rig) killInStep()     { r.kill(r.orderBait()) }
func (r *rig) killInUndo()     { r.kill(r.undoBait()) }
func (r *rig) killInKeyed()    { r.kill(r.keyedBait()) }
func (r *rig) pauseInHandler() { r.pause(r.messageBait(), lease) }
func (r *rig) pauseInStep()    { r.pause(r.orderBait(), lease) }
func (r *rig) pauseInUndo()    { r.pause(r.undoBait(), lease) }
func (r *rig) pauseInKeyed()   { r.pause(r.keyedBait(), storequeue.Lease) }

// messageBait and orderBait go by SimpleMQ, since RabbitMQ has no lease to outlast.
func (r *rig) messageBait() job { return r.bait(r.drawMessage(), succeeds, bySimpleMQ, "") }
func (r *rig) orderBait() job   { return r.bait(r.drawOrder(), succeeds, bySimpleMQ, payStep) }

func (r *rig) undoBait() job {
	bait := r.bait(r.drawBooking(), rejected, byStart, undoOf(chargeStep))
	r.follow(bait, r.drawBooking())
	return bait
}

func (r *rig) keyedBait() job {
	bait := r.bait(r.drawKeyed(), succeeds, byPostgres, "")
	r.follow(bait, r.drawKeyed())
	return bait
}

// bait sends a job that stops at a call, so that a fault is sure to meet work in progress.
func (r *rig) bait(j job, f fate, via way, at string) job {
	j.Fate = f
	j.via = via
	j.Items = nil
	j.cancelAfter = 0
	j.GateAt = at
	j.Gate = filepath.Join(r.dir, j.Key+".gate")
	r.ok(os.WriteFile(j.Gate, nil, 0o600))
	<-r.feed([]job{j}, 0)
	return j
}

// follow sends a job that must wait for the bait.
func (r *rig) follow(bait, j job) job {
	j.Line = bait.Line
	j.via = bait.via
	j.cancelAfter = 0
	<-r.feed([]job{j}, 0)
	return j
}

func (r *rig) release(bait job) { r.ok(os.Remove(bait.Gate)) }

// holder waits for a worker to stop in the bait.
func (r *rig) holder(bait job) *process {
	r.must("a worker to take "+bait.Key, func() bool { return len(r.beginners(bait, bait.GateAt)) > 0 })
	return r.beginners(bait, bait.GateAt)[0]
}

// beginners returns the process of each call of a job's step.
func (r *rig) beginners(j job, step string) (found []*process) {
	for _, p := range r.processes {
		events := r.events(p)
		for i := range events {
			if e := &events[i]; e.Key == j.Key && e.Kind == began && e.Step == step {
				found = append(found, p)
			}
		}
	}
	return found
}

func (r *rig) kill(bait job) {
	p := r.holder(bait)
	r.fault("kill -9", p.name+" in "+bait.Key)
	p.kill()
	p.killed = true
	r.release(bait)
	r.spawn()
}

// pause wakes a worker only when its leases are gone and others have finished its job.
func (r *rig) pause(bait job, lease time.Duration) {
	p := r.holder(bait)
	r.fault("pause", p.name+" in "+bait.Key)
	r.ok(p.cmd.Process.Signal(syscall.SIGSTOP))
	time.Sleep(lease + lease/10)
	r.release(bait)
	r.must("another worker to finish "+bait.Key, func() bool {
		if bait.kind == booking {
			return len(r.beginners(bait, undoOf(reserveStep))) > 0
		}
		return r.mail.answered(bait.Key)
	})
	r.ok(p.cmd.Process.Signal(syscall.SIGCONT))
}

// reloadInWork reloads while a handler and a step are in hand.
func (r *rig) reloadInWork() {
	baits := []job{r.messageBait(), r.orderBait()}
	r.reloadBaits = append(r.reloadBaits, baits...)
	for _, bait := range baits {
		r.holder(bait)
	}
	r.reload()
	time.Sleep(lease / 4) // for the old engine to renew a lease while it drains
	for _, bait := range baits {
		r.release(bait)
	}
}

// reload has every worker replace its handlers and its engine.
func (r *rig) reload() {
	r.fault("reload", "")
	for _, p := range r.processes {
		if p.killed {
			continue
		}
		r.awaitStart(p) // until then the signal would end it
		before := len(r.eventsOf(p, reloaded))
		r.ok(p.cmd.Process.Signal(syscall.SIGHUP))
		r.must(p.name+" to reload", func() bool { return len(r.eventsOf(p, reloaded)) > before })
	}
}

func (r *rig) restartPostgres() {
	outage := r.drawDuration(lease * 3 / 2)
	r.fault("PostgreSQL crash", "for "+outage.Round(time.Millisecond).String())
	r.postgres.Stop(r.t)
	time.Sleep(outage)
	r.postgres.Start(r.t)
}

func (r *rig) restartRabbit() {
	r.fault("RabbitMQ restart", "")
	r.rabbit.Stop(r.t)
	r.rabbit.Start(r.t)
}

func (r *rig) storm() {
	r.fault("queue storm", "")
	r.front.storm()
}

func (r *rig) fault(name, detail string) {
	r.faults[name]++
	if !r.setup.Sample {
		r.t.Logf("%6.1fs %s %s", time.Since(r.start).Seconds(), name, detail)
	}
}
