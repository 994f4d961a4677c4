//go:build unix

package faultrun

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// A process is one life of a worker.
type process struct {
	name, log string
	cmd       *exec.Cmd
	journal   journal
	exited    chan struct{}
	killed    bool
}

func (r *rig) spawn() {
	p := &process{name: fmt.Sprint("worker-", len(r.processes)+1), exited: make(chan struct{})}
	setup := r.setup
	setup.Journal = filepath.Join(r.dir, p.name+".journal")
	p.log = filepath.Join(r.dir, p.name+".log")
	encoded, err := json.Marshal(setup)
	r.ok(err)
	p.journal.file, err = os.Create(setup.Journal)
	r.ok(err)
	log, err := os.Create(p.log)
	r.ok(err)
	defer log.Close()
	self, err := os.Executable()
	r.ok(err)

	p.cmd = exec.Command(self)
	p.cmd.Env = []string{workerVariable + "=" + string(encoded), "GORACE=halt_on_error=1 atexit_sleep_ms=0", "GOCOVERDIR=" + r.dir}
	p.cmd.Stdout, p.cmd.Stderr = log, log
	// The kernel hangs up on an orphaned group that is paused, and cannot see its stdin close.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	_, err = p.cmd.StdinPipe()
	r.ok(err)
	r.ok(p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // stopWorkers reads the state
		close(p.exited)
	}()
	r.processes = append(r.processes, p)
	r.t.Cleanup(func() {
		p.kill()
		_ = p.journal.file.Close()
	})
}

func (r *rig) awaitStart(p *process) {
	r.must(p.name+" to start", func() bool { return len(p.logTail()) > 0 })
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // fails only if it has exited
	<-p.exited
}

func (p *process) crashed() bool {
	select {
	case <-p.exited:
		return !p.killed
	default:
		return false
	}
}

func (p *process) logTail() []byte {
	log, _ := os.ReadFile(p.log)
	return log[max(len(log)-6000, 0):]
}

// stopWorkers has the workers drain. Each must do so, and none may have ended by itself.
func (r *rig) stopWorkers() {
	for _, p := range r.processes {
		_ = p.cmd.Process.Signal(syscall.SIGCONT) // these fail only if it has exited
		_ = p.cmd.Process.Signal(syscall.SIGTERM)
	}
	for _, p := range r.processes {
		select {
		case <-p.exited:
		case <-time.After(waitLimit):
			_ = p.cmd.Process.Signal(syscall.SIGQUIT) // for the stacks in its log
			time.Sleep(time.Second)
			p.kill()
		}
		if !p.killed && !p.cmd.ProcessState.Success() {
			r.t.Errorf("%s did not drain: %v\n%s", p.name, p.cmd.ProcessState, p.logTail())
		}
	}
}

func (r *rig) events(p *process) []event {
	r.ok(p.journal.catchUp())
	return p.journal.events
}

func (r *rig) eventsOf(p *process, k kind) (found []event) {
	events := r.events(p)
	for i := range events {
		if events[i].Kind == k {
			found = append(found, events[i])
		}
	}
	return found
}
