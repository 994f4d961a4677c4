package sqlite

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/vfs"

	"github.com/subscriber/subscriber/store"
)

// The checkpoints of the write-ahead log are in upkeep.go. Only macOS needs fullfsync, and the others ignore it.
const settings = `PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
	PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = 33554432;
	PRAGMA cache_size = -16384; PRAGMA temp_store = MEMORY`

// directoryTimeout ends the wait for the directory's lock, which a script may hold for its own ends.
const directoryTimeout = 200 * time.Millisecond

// fileURI names an absolute path. It has no slashes of its own before the path,
// since Windows' "C:/…" must not get any. modeof gives the write-ahead log,
// which holds messages too, the mode and the owner of the file.
func fileURI(path string) string {
	escape := func(s string) string { return strings.ReplaceAll(url.QueryEscape(s), "+", "%20") }
	return "file:" + escape(path) + "?vfs=" + fileSystemName() + "&modeof=" + escape(path)
}

// connect opens a connection to a file that exists, and reports its format.
func connect(ctx context.Context, path string) (*conn, format, error) {
	c, err := newConn(ctx, fileURI(path), sqlite3.OPEN_READWRITE)
	if err != nil {
		return nil, empty, err
	}
	// SQLite does not call the busy handler where two connections turn the log on at once.
	for since := time.Now(); ; {
		c.fail(c.prepareSideFiles(time.Since(since) < directoryTimeout))
		found := c.format()
		if found == empty {
			c.script(`PRAGMA auto_vacuum = INCREMENTAL`)
		}
		c.script(settings)
		err := c.finish()
		if err == nil {
			return c, found, nil
		}
		if errors.Is(err, sqlite3.BUSY) && c.waitForLock(since) {
			continue
		}
		if errors.Is(err, sqlite3.NOTADB) {
			err = fmt.Errorf("%w: %w", store.ErrRefused, err)
		}
		return nil, empty, errors.Join(err, c.close())
	}
}

// realPath has no symbolic links. The side files are named after it.
func (c *conn) realPath() string { return c.db.Filename("").String() }

// osFile returns SQLite's own handle of the file or of its log.
func (c *conn) osFile(which sqlite3.FcntlOpcode) (vfs.File, error) {
	handle, err := c.db.FileControl("", which)
	if err != nil {
		return nil, err
	}
	f, ok := handle.(vfs.File)
	if !ok {
		return nil, errors.New("the file is not open")
	}
	return f, nil
}

// prepareSideFiles makes sure that the "-wal" and "-shm" files beside the file
// are its own, before SQLite pairs them with it. Every connection has a shared
// lock on its file, so getting the exclusive one shows that there is no other.
func (c *conn) prepareSideFiles(mayWait bool) error {
	f, err := c.osFile(sqlite3.FCNTL_FILE_POINTER)
	if err != nil {
		return err
	}
	if locked, ok := f.(vfs.FileLockState); ok && locked.LockState() != vfs.LOCK_NONE {
		return nil // an earlier try has got that far
	}
	path := c.realPath()
	// Two connections that checked at once would each take the other for a user of the file.
	unlock, alone := lockDirectory(filepath.Dir(path))
	defer unlock()
	if !alone && mayWait {
		return sqlite3.BUSY
	}
	defer func() { _ = f.Unlock(vfs.LOCK_NONE) }() // SQLite's own locking reports the fault
	for _, lock := range []vfs.LockLevel{vfs.LOCK_SHARED, vfs.LOCK_RESERVED, vfs.LOCK_EXCLUSIVE} {
		if f.Lock(lock) != nil {
			return awaitSideFiles(f, path)
		}
	}
	if indexInUse(path + "-shm") { // by processes that have open a file which was here before
		if err := errors.Join(removeIfThere(path+"-wal"), removeIfThere(path+"-shm")); err != nil {
			return err
		}
	}
	if !usesLog(f) {
		return nil
	}
	// SQLite would create it as the current user, and root's would lock the file's owner out.
	index, err := openBeside(path, "-shm")
	if err != nil {
		return err
	}
	return index.Close()
}

// awaitSideFiles reports the file as busy while others use it through side files that have been removed.
func awaitSideFiles(f vfs.File, path string) error {
	for _, suffix := range []string{"-wal", "-shm"} {
		if _, err := os.Lstat(path + suffix); errors.Is(err, fs.ErrNotExist) && usesLog(f) {
			return sqlite3.BUSY
		}
	}
	return nil
}

// usesLog reports whether the file is empty, or its header says that it has a write-ahead log.
func usesLog(f vfs.File) bool {
	var header [19]byte
	n, _ := f.ReadAt(header[:], 0)
	return n == 0 || header[18] == 2
}

func removeIfThere(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// openBeside opens a side file. A new one gets the mode and the owner of the file at path.
func openBeside(path, suffix string) (*os.File, error) {
	model, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	f, err := createAs(path+suffix, model.Mode().Perm(), model)
	if errors.Is(err, fs.ErrExist) {
		return os.OpenFile(path+suffix, os.O_RDWR|noFollow, 0)
	}
	return f, err
}

// createAs creates a file that does not exist. Under root it belongs to the owner of model.
func createAs(path string, mode fs.FileMode, model fs.FileInfo) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return nil, err
	}
	_ = f.Chmod(mode) // against the umask; some file systems have no modes
	handOver(path, model)
	return f, nil
}

// create makes a missing file private before SQLite writes to it.
func create(path string) error {
	info, err := os.Stat(path)
	if err == nil && info.IsDir() {
		return syscall.EISDIR
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if target, err := os.Readlink(path); err == nil {
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(path), target)
		}
		return create(target)
	}
	directory, err := makeDirectory(filepath.Dir(path))
	if err != nil {
		return err
	}
	f, err := createAs(path, 0o600, directory)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return f.Close()
}

// makeDirectory is like [os.MkdirAll], but under root each new directory belongs to the owner of its parent.
func makeDirectory(path string) (fs.FileInfo, error) {
	info, err := os.Stat(path)
	if !errors.Is(err, fs.ErrNotExist) || filepath.Dir(path) == path {
		return info, err
	}
	parent, err := makeDirectory(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	err = os.Mkdir(path, 0o700)
	if err == nil {
		handOver(path, parent)
	} else if !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return os.Stat(path)
}
