package bench

import (
	"bytes"
	"os"
	"syscall"
	"time"
)

// timeSyncs returns the least that so many commits in a row can take on this disk.
// Each overwrites one page of a file beside the database, and waits until that is synced.
func timeSyncs(r *round, commits int) (time.Duration, error) {
	f, err := os.OpenFile(r.task.Database+"-syncs", os.O_WRONLY|os.O_CREATE|syscall.O_DSYNC, 0o600)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	page := bytes.Repeat([]byte("x"), 4096)
	commitAll := func(int) error {
		for i := range commits {
			if _, err := f.WriteAt(page, int64(i*len(page))); err != nil {
				return err
			}
		}
		return nil
	}
	return medianWhenIdle(r.count, commitAll)
}
