package testenv

import "syscall"

// A test that times out runs no cleanup, and must still leave no node behind.
func rabbitProcAttr() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
