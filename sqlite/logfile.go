package sqlite

import (
	"errors"
	"io/fs"
	"slices"
	"sync"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/vfs"
)

// SQLite makes two system calls for each page that it adds to the write-ahead log.
// This file wraps the log, to gather a commit's pages into few calls.

const maxGathered = 256 << 10

// fileSystemName registers the file system with the driver, which can only find it by a name.
var fileSystemName = sync.OnceValue(func() string {
	const name = "subscriber"
	vfs.Register(name, fileSystem{vfs.Find("os").(vfs.VFSFilename)})
	return name
})

type fileSystem struct{ vfs.VFSFilename }

func (s fileSystem) OpenFilename(name *vfs.Filename, flags vfs.OpenFlag) (vfs.File, vfs.OpenFlag, error) {
	f, opened, err := s.VFSFilename.OpenFilename(name, flags)
	if err == nil && flags&vfs.OPEN_WAL != 0 {
		f = &logFile{File: f}
	}
	return f, opened, err
}

// A logFile is one connection's handle of the write-ahead log. It gathers only from the
// start of a commit to its sync. Until then no other connection reads the new pages,
// and none can take the write lock, after which a late write would overwrite its own.
type logFile struct {
	vfs.File
	gathering bool
	gathered  []byte
	offset    int64 // of gathered
}

// commitGathered commits a transaction that has written. Without a log, it leaves that to finish.
func (c *conn) commitGathered() {
	f, _ := c.osFile(sqlite3.FCNTL_JOURNAL_POINTER)
	log, ok := f.(*logFile)
	if !ok {
		return
	}
	log.gathering = true
	log.gathered = slices.Grow(log.gathered, maxGathered)
	c.sql(`COMMIT`).run()
	if len(log.gathered) > 0 { // after a failed commit, which has reported its own cause
		c.fail(errors.New("the commit was not synced"))
	}
	log.gathering = false
	log.gathered = log.gathered[:0]
}

func (f *logFile) WriteAt(p []byte, offset int64) (int, error) {
	if !f.gathering {
		return f.File.WriteAt(p, offset)
	}
	if offset != f.offset+int64(len(f.gathered)) || len(f.gathered)+len(p) > maxGathered {
		if err := f.flush(); err != nil {
			return 0, err
		}
		f.offset = offset
	}
	f.gathered = append(f.gathered, p...)
	return len(p), nil
}

func (f *logFile) flush() error {
	if len(f.gathered) == 0 {
		return nil
	}
	_, err := f.File.WriteAt(f.gathered, f.offset)
	f.gathered = f.gathered[:0]
	if _, lacksCode := errors.AsType[*fs.PathError](err); lacksCode {
		return vfs.SystemError(err, sqlite3.IOERR_WRITE) // or it would count as a failed sync, and no room would be made
	}
	return err
}

func (f *logFile) Sync(flags vfs.SyncFlag) error {
	f.gathering = false
	if err := f.flush(); err != nil {
		return err
	}
	return f.File.Sync(flags)
}

func (f *logFile) ReadAt(p []byte, offset int64) (int, error) {
	if err := f.flush(); err != nil {
		return 0, err
	}
	return f.File.ReadAt(p, offset)
}

func (f *logFile) Size() (int64, error) {
	if err := f.flush(); err != nil {
		return 0, err
	}
	return f.File.Size()
}

func (f *logFile) Truncate(size int64) error {
	if err := f.flush(); err != nil {
		return err
	}
	return f.File.Truncate(size)
}
