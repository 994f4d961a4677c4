//go:build linux || darwin

package sqlite_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/sqlite"
	"github.com/subscriber/subscriber/subscribertest"
)

// kept returns those of the IDs that a new process finds at the path, in a file that is whole.
func kept(t *testing.T, path string, ids ...string) (found []string) {
	t.Helper()
	s := sqlite.New(path)
	defer s.Close()
	records, err := s.Get(t.Context(), ids...)
	expect.NoError(t, err)
	for _, r := range records {
		if r.Version > 0 {
			found = append(found, r.ID)
		}
	}
	check, _, err := foreign(t, path, "").Prepare("PRAGMA integrity_check")
	expect.NoError(t, err)
	defer check.Close()
	check.Step()
	expect.Equal(t, "integrity", check.ColumnText(0), "ok")
	return found
}

// backup returns a closed store that has the record "backup".
func backup(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "backup.db")
	s := sqlite.New(path)
	put(t, s, named("backup"))
	expect.NoError(t, s.Close())
	return path
}

func TestNothingIsAckedIntoAFileThatIsGone(t *testing.T) {
	for name, test := range map[string]struct {
		harm func(t *testing.T, path string) error
		want []string
	}{
		"directory removed": {func(_ *testing.T, path string) error { return os.RemoveAll(filepath.Dir(path)) }, nil},
		"file removed":      {func(_ *testing.T, path string) error { return os.Remove(path) }, nil},
		"file replaced":     {func(t *testing.T, path string) error { return os.Rename(backup(t), path) }, []string{"backup"}},
		"log removed":       {func(_ *testing.T, path string) error { return os.Remove(path + "-wal") }, []string{"before"}},
		"index removed":     {func(_ *testing.T, path string) error { return os.Remove(path + "-shm") }, []string{"before"}},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "state", "state.db")
			first, second := open(t, path), open(t, path)
			put(t, first, named("before"))
			expect.NoError(t, second.Check(t.Context()))
			expect.NoError(t, test.harm(t, path))

			expect.Fails(t, first.Write(t.Context(), named("unacked"))[0], path, "removed or replaced")
			expect.Fails(t, second.Check(t.Context()), "removed or replaced")
			put(t, first, named("first"))
			put(t, second, named("second"))
			expect.Equal(t, "records", kept(t, path, "backup", "before", "first", "second"), append(test.want, "first", "second"))
		})
	}
}

func TestANewProcessDoesNotTakeTheLogOfAReplacedFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	idle := sqlite.New(path)
	put(t, idle, named("before"))
	expect.NoError(t, os.Rename(path, path+".old"))
	expect.NoError(t, os.Rename(backup(t), path))
	put(t, open(t, path), named("after"))
	expect.NoError(t, idle.Close())
	expect.Equal(t, "records in the new file", kept(t, path, "backup", "before", "after"), []string{"backup", "after"})
	expect.Equal(t, "records in the moved file", kept(t, path+".old", "backup", "before", "after"), []string{"before"})
}

func TestALinkLeadsToTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	link := filepath.Join(t.TempDir(), "link.db")
	expect.NoError(t, os.Symlink(path, link))
	put(t, open(t, link), named("r"))
	expect.Equal(t, "records", kept(t, path, "r"), []string{"r"})
}

func TestRootLeavesEverythingToTheServicesUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can create files for another user")
	}
	const service = 54321
	home := t.TempDir()
	expect.NoError(t, os.Chown(home, service, service))
	put(t, open(t, filepath.Join(home, "state", "subscriber", "state.db")), named("r"))
	var owners []uint32
	expect.NoError(t, filepath.Walk(home, func(_ string, info fs.FileInfo, err error) error {
		owners = append(owners, info.Sys().(*syscall.Stat_t).Uid)
		return err
	}))
	expect.Equal(t, "owners of three directories and four files", owners, slices.Repeat([]uint32{service}, 7))
}

func sizeOfAll(t *testing.T, path string) (size int64) {
	files, err := filepath.Glob(path + "*")
	expect.NoError(t, err)
	for _, file := range files {
		if info, err := os.Stat(file); err == nil {
			size += info.Size()
		}
	}
	return size
}

func TestSpaceIsGivenBackWhenABacklogIsGone(t *testing.T) {
	t.Parallel()
	notRewritten := backup(t) // as a migration leaves it that had no room for a copy
	foreign(t, notRewritten, "DELETE FROM items; PRAGMA auto_vacuum = NONE; VACUUM")
	for name, path := range map[string]string{"new": filepath.Join(t.TempDir(), "state.db"), "migrated": released(t), "not rewritten": notRewritten} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := open(t, path)
			for i := range 30 {
				w := named(fmt.Sprint(i))
				w.Append = make([]byte, 1<<20)
				put(t, s, w)
			}
			expect.Between(t, "MiB with the backlog", sizeOfAll(t, path)>>20, 30, 200)
			for range 3 {
				remove(t, s, claim(t, s, "q", 10))
			}
			subscribertest.Eventually(t, "the files shrink", func() bool { return sizeOfAll(t, path) < 6<<20 })
		})
	}
}

func TestALockOnTheDirectoryKeepsNobodyOut(t *testing.T) {
	dir := t.TempDir()
	locked, err := os.Open(dir)
	expect.NoError(t, err)
	defer locked.Close()
	expect.NoError(t, syscall.Flock(int(locked.Fd()), syscall.LOCK_EX))
	put(t, open(t, filepath.Join(dir, "state.db")), named("r"))
}
