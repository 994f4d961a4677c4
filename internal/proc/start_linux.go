package proc

import (
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// start starts a command whose whole group dies if we do. wait returns when it has exited.
func start(cmd *exec.Cmd) (wait func(), err error) {
	var line lifeline
	if err := unix.Pipe2(line[:], unix.O_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("pipe2", err)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		line.close()
		return nil, err
	}
	line.tie(cmd.Process.Pid)
	return func() {
		awaitExit(cmd.Process.Pid)
		_ = cmd.Wait() // ProcessState says how it ended
		line.close()
	}, nil
}

// A lifeline is a pipe of which we hold both ends. When we die, the kernel closes one first
// and signals the other's owner. Unlike a parent-death signal, that reaches a whole group,
// and does not depend on the thread that started it.
type lifeline [2]int

func (l lifeline) tie(group int) {
	l.set(unix.F_SETOWN, -group)
	l.set(unix.F_SETSIG, int(unix.SIGKILL))
	l.set(unix.F_SETFL, unix.O_ASYNC)
}

// close sends no signal, so a child that was left in the background lives on.
func (l lifeline) close() {
	l.set(unix.F_SETFL, 0)
	for _, fd := range l {
		_ = unix.Close(fd)
	}
}

func (l lifeline) set(command, value int) {
	for _, fd := range l {
		_, _ = unix.FcntlInt(uintptr(fd), command, value)
	}
}

// awaitExit waits in Go's poller, where [exec.Cmd.Wait] would hold a thread. It leaves the
// process to be reaped, and returns at once where the kernel has no such handle for it.
func awaitExit(pid int) {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		return
	}
	handle := os.NewFile(uintptr(fd), "pidfd")
	defer handle.Close()
	conn, err := handle.SyscallConn()
	if err != nil {
		return
	}
	_ = conn.Read(func(uintptr) (exited bool) {
		var info unix.Siginfo
		err := unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)
		return err != nil || info.Signo != 0
	})
}

// Unread returns how much of its input the process has yet to read, or 0 where the system cannot tell.
func (p *Process) Unread() (n int) {
	if conn, err := p.Stdin.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { n, _ = unix.IoctlGetInt(int(fd), unix.TIOCINQ) })
	}
	return n
}
