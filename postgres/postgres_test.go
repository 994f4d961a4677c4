package postgres_test

import (
	"testing"

	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/postgres"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

func TestStore(t *testing.T) {
	server := testenv.Postgres(t)
	subscribertest.TestStore(t, func(t *testing.T) func() store.Store {
		url := server.Database(t)
		return func() store.Store { return postgres.New(url) }
	})
}
