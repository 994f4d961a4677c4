package sqlite_test

import (
	"path/filepath"
	"testing"

	"github.com/subscriber/subscriber/sqlite"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

func TestStore(t *testing.T) {
	subscribertest.TestStore(t, func(t *testing.T) func() store.Store {
		path := filepath.Join(t.TempDir(), "new folder?", "state.db")
		return func() store.Store { return sqlite.New(path) }
	})
}
