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
// A shell starts it in the background, so that we have no child to wait for.
func discardElsewhere(pipe *os.File) bool {
	cat, err := exec.LookPath("cat")
	if err != nil {
		return false
	}
	shell := exec.Command("/bin/sh", "-c", `"$0" <&3 &`, cat)
	shell.ExtraFiles = []*os.File{pipe}
	shell.Dir = "/"
	shell.Env = []string{}
	shell.SysProcAttr = &syscall.SysProcAttr{Setsid: true}

	starting <- struct{}{}
	defer func() { <-starting }()
	setNonblock(pipe, false)
	if shell.Run() != nil {
		setNonblock(pipe, true)
		return false
	}
	return true
}

func setNonblock(f *os.File, nonblocking bool) {
	if conn, err := f.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { _ = syscall.SetNonblock(int(fd), nonblocking) })
	}
}

var shortageErrors = []syscall.Errno{syscall.EMFILE, syscall.ENFILE, syscall.EAGAIN, syscall.ENOMEM, syscall.ENOBUFS, syscall.ENOSPC}
