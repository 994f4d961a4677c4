package sqlite

import (
	"io/fs"
	"syscall"
)

const noFollow = 0

// These are ERROR_HANDLE_DISK_FULL and ERROR_DISK_FULL.
var fullDiskErrors = []error{syscall.Errno(39), syscall.Errno(112)}

// handOver does nothing, since a new file inherits the permissions of its directory.
func handOver(string, fs.FileInfo) {}

// indexInUse reports false, since Windows lets nobody replace a file that is open.
func indexInUse(string) bool { return false }

// lockDirectory has nothing to guard, for the same reason.
func lockDirectory(string) (unlock func(), ok bool) { return func() {}, true }
