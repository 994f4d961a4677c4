// Package proc runs commands, each in a process group of its own, and no more at once than the system's limits allow.
package proc

import (
	"cmp"
	"os"
	"os/exec"
	"time"
)

const (
	// Grace is the time between asking a group to end and killing it.
	Grace = 3 * time.Second
	// leastPipe is what a pipe holds on any system.
	leastPipe = 4096
)

// starting bounds the starts in progress, which each hold a thread and more descriptors than a running command.
var starting = make(chan struct{}, 8)

// A Process is a started command. Its user closes the three pipes.
type Process struct {
	Stdin  *os.File
	Stdout *os.File
	Stderr *os.File

	Exited chan struct{}
	State  *os.ProcessState // set once Exited is closed

	cmd *exec.Cmd
}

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
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = dir
	cmd.Env = env

	starting <- struct{}{}
	defer func() { <-starting }()
	stdin, toStdin, errIn := os.Pipe()
	fromStdout, stdout, errOut := os.Pipe()
	fromStderr, stderr, errErr := os.Pipe()
	defer closeAll(stdin, stdout, stderr)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, stderr

	var wait func()
	err := cmp.Or(errIn, errOut, errErr)
	if err == nil {
		prepare(toStdin)
		wait, err = start(cmd)
	}
	if err != nil {
		closeAll(toStdin, fromStdout, fromStderr)
		return nil, err
	}
	p := &Process{Stdin: toStdin, Stdout: fromStdout, Stderr: fromStderr, Exited: make(chan struct{}), cmd: cmd}
	go func() {
		wait()
		p.State = cmd.ProcessState
		close(p.Exited)
	}()
	return p, nil
}

// Stop ends the whole group, by force after Grace, and waits for its leader.
func (p *Process) Stop() {
	terminate(p.cmd.Process)
	deadline := time.Now().Add(Grace)
	for p.alive() {
		if time.Now().After(deadline) {
			kill(p.cmd.Process)
			break
		}
		time.Sleep(5 * time.Millisecond)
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
