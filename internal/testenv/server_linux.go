package testenv

import "syscall"

// A test that times out runs no cleanup, and must still leave no server behind.
func dieWithTest() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
