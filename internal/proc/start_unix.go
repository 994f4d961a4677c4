//go:build unix && !linux

package proc

import (
	"os/exec"
	"syscall"
)

func start(cmd *exec.Cmd) (untie func(), err error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return func() {}, cmd.Start()
}
