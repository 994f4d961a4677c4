// Package proc runs a command in a process group of its own.
package proc

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"time"
)

// Grace is the time between asking a group to end and killing it.
const Grace = 3 * time.Second

// A Process is a started command. Its user closes the three pipes.
type Process struct {
	Stdin, Stdout, Stderr *os.File

	Exited chan struct{}
	State  *os.ProcessState // set once Exited is closed

	cmd *exec.Cmd
}

// leastPipe is what a pipe holds on any system.
const leastPipe = 4096

// Start starts a command with exactly this environment.
func Start(argv []string, dir string, env []string) (*Process, error) {
	return launch(argv, dir, env, func(*os.File) {})
}

// StartWith is Start for a command whose whole input is known. It need not read it.
func StartWith(argv []string, dir string, env []string, input []byte) (*Process, error) {
	return launch(argv, dir, env, func(stdin *os.File) {
		feed := func() {
			_, _ = stdin.Write(input)
			_ = stdin.Close()
		}
		if len(input) <= leastPipe {
			feed() // so that the command never waits for us
		} else {
			go feed()
		}
	})
}

func launch(argv []string, dir string, env []string, prepare func(stdin *os.File)) (*Process, error) {
	p := &Process{cmd: exec.Command(argv[0], argv[1:]...), Exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Env = dir, env

	stdin, toStdin, errIn := os.Pipe()
	fromStdout, stdout, errOut := os.Pipe()
	fromStderr, stderr, errErr := os.Pipe()
	defer closeAll(stdin, stdout, stderr)
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = stdin, stdout, stderr
	p.Stdin, p.Stdout, p.Stderr = toStdin, fromStdout, fromStderr

	err := errors.Join(errIn, errOut, errErr)
	if err == nil {
		prepare(p.Stdin)
		started := make(chan error)
		go p.run(started)
		err = <-started
	}
	if err != nil {
		closeAll(p.Stdin, p.Stdout, p.Stderr)
		return nil, err
	}
	return p, nil
}

func (p *Process) run(started chan<- error) {
	// Linux takes the end of the starting thread for the death of the parent.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	untie, err := start(p.cmd)
	if started <- err; err != nil {
		return
	}
	_ = p.cmd.Wait() // State says how it ended
	untie()
	p.State = p.cmd.ProcessState
	close(p.Exited)
}

// Stop ends the whole group, by force after Grace, and waits for its leader.
func (p *Process) Stop() {
	terminate(p.cmd.Process)
	for deadline := time.Now().Add(Grace); p.alive(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			kill(p.cmd.Process)
			break
		}
	}
	<-p.Exited
}

func (p *Process) alive() bool {
	select {
	case <-p.Exited:
		return groupAlive(p.cmd.Process)
	default:
		return true
	}
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
