//go:build unix

package proc

import (
	"os"
	"os/exec"
	"syscall"
)

// Inherited names the variables that programs need on this system, beyond the portable ones.
var Inherited []string

func terminate(p *os.Process) { _ = syscall.Kill(-p.Pid, syscall.SIGTERM) }

func kill(p *os.Process) {
	_ = syscall.Kill(-p.Pid, syscall.SIGKILL)
	_ = p.Kill() // in case it has left its group
}

func groupAlive(p *os.Process) bool { return syscall.Kill(-p.Pid, 0) == nil }

// Interrupted reports whether a process died of a signal that also stops a daemon.
func Interrupted(state *os.ProcessState) bool {
	status, ok := state.Sys().(syscall.WaitStatus)
	return ok && status.Signaled() && (status.Signal() == syscall.SIGINT || status.Signal() == syscall.SIGTERM)
}

// readNow reads what a pipe holds, without waiting for more.
func readNow(f *os.File, buf []byte) (n int) {
	if conn, err := f.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { n, _ = syscall.Read(int(fd), buf) })
	}
	return max(n, 0)
}

// discardElsewhere hands a pipe to a reader that lives as long as its writers, even if we do not.
func discardElsewhere(pipe *os.File) bool {
	reader := exec.Command("cat")
	reader.Stdin, reader.Dir, reader.Env, reader.SysProcAttr = pipe, "/", []string{}, &syscall.SysProcAttr{Setsid: true}
	if conn, err := pipe.SyscallConn(); err != nil || conn.Control(func(fd uintptr) { _ = syscall.SetNonblock(int(fd), false) }) != nil {
		return false
	}
	if reader.Start() != nil {
		return false
	}
	go func() { _ = reader.Wait() }()
	return true
}

var shortageErrors = []syscall.Errno{syscall.EMFILE, syscall.ENFILE, syscall.EAGAIN, syscall.ENOMEM, syscall.ENOBUFS, syscall.ENOSPC}
