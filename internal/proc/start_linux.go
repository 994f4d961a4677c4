package proc

import (
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// start ties the command's life to ours. The parent-death signal reaches only
// the command itself. Its whole group is reached through a pipe that nobody
// writes to: when our end closes, the kernel sends the other end's owner the
// signal that we chose.
func start(cmd *exec.Cmd) (untie func(), err error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("pipe2", err)
	}
	theirs := os.NewFile(uintptr(fds[0]), "lifeline")
	set := func(command, value int) { _, _ = unix.FcntlInt(uintptr(fds[0]), command, value) }
	untie = func() {
		set(unix.F_SETFL, 0) // a child left in the background lives on
		_ = theirs.Close()
		_ = unix.Close(fds[1])
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	// Shell scripts redirect descriptors 3 to 9 for their own ends.
	cmd.ExtraFiles = []*os.File{7: theirs}
	if err := cmd.Start(); err != nil {
		untie()
		return nil, err
	}
	set(unix.F_SETOWN, -cmd.Process.Pid)
	set(unix.F_SETSIG, int(unix.SIGKILL))
	set(unix.F_SETFL, unix.O_ASYNC)
	return untie, nil
}

// Unread returns how much of its input the process has yet to read, or 0 where the system cannot tell.
func (p *Process) Unread() (n int) {
	if conn, err := p.Stdin.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { n, _ = unix.IoctlGetInt(int(fd), unix.TIOCINQ) })
	}
	return n
}
