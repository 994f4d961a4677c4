package proc

import (
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/sys/windows"
)

// Inherited names the variables that programs need on this system, beyond the portable ones.
var Inherited = []string{"Path", "PATHEXT", "SystemRoot", "ComSpec", "TEMP", "TMP", "USERPROFILE"}

func start(cmd *exec.Cmd) (wait func(), err error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
	return func() { _ = cmd.Wait() }, cmd.Start()
}

// Windows has no signal that asks a process tree to end.
func terminate(p *os.Process) {
	_ = exec.Command("taskkill", "/T", "/F", "/PID", strconv.Itoa(p.Pid)).Run()
}

func kill(p *os.Process) { _ = p.Kill() }

func groupAlive(*os.Process) bool { return false }

// Interrupted reports whether a process died of a signal that also stops a daemon.
func Interrupted(*os.ProcessState) bool { return false }

func readNow(*os.File, []byte) int { return 0 }

// Unread returns how much of its input the process has yet to read, or 0 where the system cannot tell.
func (p *Process) Unread() int { return 0 }

func discardElsewhere(*os.File) bool { return false }

var shortageErrors = []syscall.Errno{
	windows.ERROR_TOO_MANY_OPEN_FILES, windows.ERROR_NOT_ENOUGH_MEMORY, windows.ERROR_OUTOFMEMORY,
	windows.ERROR_NO_SYSTEM_RESOURCES, windows.ERROR_COMMITMENT_LIMIT, windows.ERROR_NOT_ENOUGH_QUOTA,
}
