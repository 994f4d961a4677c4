package sqlite

import (
	"os"
	"syscall"
)

// allocate gives a file room without writing to it.
func allocate(f *os.File, offset, length int64) error {
	return syscall.Fallocate(int(f.Fd()), 0, offset, length)
}
