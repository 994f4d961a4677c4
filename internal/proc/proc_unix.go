//go:build unix

package proc

import (
	"os"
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
