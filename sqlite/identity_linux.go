package sqlite

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// surelyInPlace checks the file without asking for its times. Once those have been read,
// Linux gives the next write a new one, and each commit would have to store the inode too.
func (f *knownFile) surelyInPlace() bool {
	known := f.info.Sys().(*syscall.Stat_t)
	var now unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, f.path, 0, unix.STATX_INO, &now)
	return err == nil && now.Ino == known.Ino && unix.Mkdev(now.Dev_major, now.Dev_minor) == uint64(known.Dev) //nolint:unconvert // Dev has 32 bits on some processors
}
