package sqlite

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/vfs"
)

// An identity tells the open file and its side files from others at the same
// paths. What is committed to one that has been removed is lost without an error.
type identity struct{ database, log, index knownFile }

type knownFile struct {
	path string
	info fs.FileInfo
}

var errGone = errors.New("was removed or replaced while it was in use")

// identify describes the files of a connection that has read from the database.
func identify(c *conn, path string) (identity, error) {
	id := identity{
		database: knownFile{path: path},
		log:      knownFile{path: c.realPath() + "-wal"},
		index:    knownFile{path: c.realPath() + "-shm"},
	}
	for _, f := range []*knownFile{&id.database, &id.log, &id.index} {
		var err error
		f.info, err = os.Stat(f.path)
		if err != nil {
			return id, err
		}
	}
	f, err := c.osFile(sqlite3.FCNTL_FILE_POINTER)
	if movable, ok := f.(vfs.FileHasMoved); ok {
		if moved, _ := movable.HasMoved(); moved {
			return id, fmt.Errorf("the file %w", errGone)
		}
	}
	return id, err
}

func (id *identity) check() error {
	switch {
	case id.database.gone():
		return fmt.Errorf("the file %w", errGone)
	case id.log.gone():
		return fmt.Errorf("its -wal file %w", errGone)
	case id.index.gone():
		return fmt.Errorf("its -shm file %w", errGone)
	}
	return nil
}

// gone also counts a file that cannot be reached, since nobody else will find it then.
func (f *knownFile) gone() bool {
	if f.surelyInPlace() {
		return false
	}
	info, err := os.Stat(f.path)
	return err != nil || !os.SameFile(info, f.info)
}

// abandon prepares to close the last connection to files that are not all in their places.
func (id *identity) abandon(c *conn) {
	// A file that was only moved gets its latest commits, and no log is left to be applied to its successor.
	_, _, err := c.db.WALCheckpoint("", sqlite3.CHECKPOINT_TRUNCATE)
	if err != nil && id.database.gone() && !id.log.gone() {
		_ = os.Remove(id.log.path) // whoever opens the path while we are connected removes it too
	}
	// Closing would otherwise delete the side files by name, and they may be another file's by now.
	_, _ = c.db.Config(sqlite3.DBCONFIG_NO_CKPT_ON_CLOSE, true) // it is a valid option
}
