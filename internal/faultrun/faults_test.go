//go:build unix

package faultrun

import (
	"os"
	"path/filepath"
	"syscall"
	"time"
)

func (r *rig) killInHandler()  { r.kill(r.bait(r.drawMessage())) }
func (r *rig) killInStep()     { r.kill(r.bait(r.drawRun())) }
func (r *rig) pauseInStep()    { r.pause(r.bait(r.drawRun())) }
func (r *rig) pauseInHandler() { r.pause(r.bait(r.drawMessage())) }

// bait sends a job that stops half way, so that a fault is sure to meet work in progress.
// It goes by SimpleMQ, since RabbitMQ has no lease to outlast.
func (r *rig) bait(j job) job {
	j.Fate, j.Items, j.rabbit, j.Gate = succeeds, nil, false, filepath.Join(r.dir, j.Key+".gate")
	r.ok(os.WriteFile(j.Gate, nil, 0o600))
	<-r.feed([]job{j}, 0)
	return j
}

func (r *rig) release(bait job) { r.ok(os.Remove(bait.Gate)) }

// holder waits for a worker to stop in the bait.
func (r *rig) holder(bait job) *process {
	step := ""
	if bait.run {
		step = payStep
	}
	r.must("a worker to take "+bait.Key, func() bool { return len(r.beginners(bait, step)) > 0 })
	return r.beginners(bait, step)[0]
}

// beginners returns the process of each attempt at a job's step.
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
func (r *rig) pause(bait job) {
	p := r.holder(bait)
	r.fault("pause", p.name+" in "+bait.Key)
	r.ok(p.cmd.Process.Signal(syscall.SIGSTOP))
	time.Sleep(lease + lease/10)
	r.release(bait)
	r.must("another worker to finish "+bait.Key, func() bool { return r.mail.answered(bait.Key) })
	r.ok(p.cmd.Process.Signal(syscall.SIGCONT))
}

func (r *rig) restartPostgres() {
	outage := time.Duration(r.dice.Int64N(int64(lease * 3 / 2)))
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
