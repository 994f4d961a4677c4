//go:build unix

package sqlite

import (
	"errors"
	"io/fs"
	"os"
	"runtime"
	"syscall"
)

const noFollow = syscall.O_NOFOLLOW

var fullDiskErrors = []error{syscall.ENOSPC, syscall.EDQUOT}

// handOver gives what root has created to the owner of model, so that a service can still use it.
func handOver(path string, model fs.FileInfo) {
	if owner, ok := model.Sys().(*syscall.Stat_t); ok && os.Geteuid() == 0 {
		_ = os.Lchown(path, int(owner.Uid), int(owner.Gid)) // some file systems have no owners
	}
}

// indexInUse reports whether a connection has this "-shm" file open.
func indexInUse(path string) bool {
	// Elsewhere SQLite's locks on it belong to the process, and closing our descriptor would drop them.
	if runtime.GOOS != "linux" && runtime.GOOS != "darwin" {
		return false
	}
	f, err := os.OpenFile(path, os.O_RDONLY|noFollow, 0)
	if err != nil {
		return false
	}
	defer f.Close()
	const deadManSwitch = 128 // the byte that each connection keeps locked
	lock := syscall.Flock_t{Type: syscall.F_WRLCK, Start: deadManSwitch, Len: 1}
	return syscall.FcntlFlock(f.Fd(), syscall.F_GETLK, &lock) == nil && lock.Type != syscall.F_UNLCK
}

// lockDirectory reports false if another connection has the lock. It does without one where there is none to be had.
func lockDirectory(path string) (unlock func(), ok bool) {
	directory, err := os.Open(path)
	if err != nil {
		return func() {}, true
	}
	fd := int(directory.Fd())
	err = syscall.Flock(fd, syscall.LOCK_EX|syscall.LOCK_NB)
	return func() {
		_ = syscall.Flock(fd, syscall.LOCK_UN) // a child that is being started may share the descriptor
		_ = directory.Close()
	}, !errors.Is(err, syscall.EWOULDBLOCK)
}
