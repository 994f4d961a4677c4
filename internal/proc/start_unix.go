//go:build unix && !linux

package proc

import (
	"os/exec"
	"syscall"
)

func start(cmd *exec.Cmd) (wait func(), err error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return func() { _ = cmd.Wait() }, cmd.Start()
}

// Unread returns how much of its input the process has yet to read, or 0 where the system cannot tell.
func (p *Process) Unread() int { return 0 }
