// Package firestore is a [store.Store] on Google Cloud Firestore in Native
// mode. The database needs the indexes of firestore.indexes.json.
package firestore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"cloud.google.com/go/firestore"
	"google.golang.org/api/option"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

const schemaVersion = 1

// A Store keeps each record in a Firestore document.
type Store struct {
	project, database, collection string
	options                       []option.ClientOption

	watchers wake.Watchers
	checked  atomic.Bool // whether the schema is known to be ours

	mu     sync.Mutex
	db     *db
	closed bool
}

var _ store.Store = (*Store)(nil)

type db struct {
	client          *firestore.Client
	records, queues *firestore.CollectionRef
	schema          *firestore.DocumentRef
}

// An Option changes a default of [New].
type Option func(*Store)

// WithDatabase names the database. Without it, or with "", it is the project's default one.
func WithDatabase(id string) Option { return func(s *Store) { s.database = id } }

// WithCollection names the records' collection. Without it, or with "", it is "subscriber".
// The store also uses the two whose names add "_queues" and "_meta".
func WithCollection(name string) Option { return func(s *Store) { s.collection = name } }

// WithClientOptions passes options, such as credentials, to Google's client.
func WithClientOptions(opts ...option.ClientOption) Option {
	return func(s *Store) { s.options = append(s.options, opts...) }
}

// New returns a store in a Google Cloud project. It connects on first use, with
// Application Default Credentials, or to FIRESTORE_EMULATOR_HOST if that is set.
func New(project string, opts ...Option) *Store {
	s := &Store{project: project}
	for _, opt := range opts {
		opt(s)
	}
	s.database, s.collection = cmp.Or(s.database, firestore.DefaultDatabaseID), cmp.Or(s.collection, "subscriber")
	return s
}

// Watch implements [store.Store]. It sees only the writes made through s.
func (s *Store) Watch(ctx context.Context, wake func()) { s.watchers.Watch(ctx, wake) }

// Close implements [store.Store].
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	db := s.db
	s.db, s.closed = nil, true
	if db == nil {
		return nil
	}
	return db.client.Close()
}

func (s *Store) connect() (*db, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errors.New("the store is closed")
	}
	if s.db != nil {
		return s.db, nil
	}
	// The client refreshes its credentials under this context, so it cannot be a caller's.
	client, err := firestore.NewClientWithDatabase(context.Background(), s.project, s.database, s.options...)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", store.ErrRefused, err)
	}
	records := client.Collection(s.collection)
	if records == nil {
		return nil, errors.Join(fmt.Errorf("%w: %q is not the path of a collection", store.ErrRefused, s.collection), client.Close())
	}
	s.db = &db{client, records, client.Collection(s.collection + "_queues"), client.Collection(s.collection + "_meta").Doc("schema")}
	return s.db, nil
}

// use calls do once the store is connected and its schema checked.
func use[T any](ctx context.Context, s *Store, do func(*db) (T, error)) (result T, _ error) {
	db, err := s.connect()
	if err == nil && !s.checked.Load() {
		err = untilFresh(ctx, func() error { return db.ensureSchema(ctx) })
	}
	if err != nil {
		return result, explain(err)
	}
	s.checked.Store(true)
	got, err := do(db)
	if err != nil {
		return result, explain(err)
	}
	return got, nil
}

func explain(err error) error {
	switch status.Code(err) {
	case codes.Unauthenticated, codes.PermissionDenied,
		codes.NotFound,           // the database
		codes.FailedPrecondition: // a missing index, or Datastore mode
		return fmt.Errorf("firestore: %w: %w", store.ErrRefused, err)
	default:
		return fmt.Errorf("firestore: %w", err)
	}
}

func (db *db) ensureSchema(ctx context.Context) error {
	schema := struct {
		Version int `firestore:"version"`
	}{schemaVersion}
	snap, err := db.read(ctx, db.schema)
	if status.Code(err) == codes.InvalidArgument { // the project, database or collection
		return fmt.Errorf("%w: %w", store.ErrRefused, err)
	} else if err != nil {
		return err
	}
	if !snap.Exists() {
		return db.commit(ctx, []change{func(tx *firestore.Transaction) error { return tx.Create(db.schema, schema) }})
	}
	if err := snap.DataTo(&schema); err != nil {
		return err
	}
	if schema.Version > schemaVersion {
		return fmt.Errorf("%w: the schema has version %d, and this release knows only %d", store.ErrRefused, schema.Version, schemaVersion)
	}
	return nil
}

// read differs from ref.Get in that a missing document is no error, so NotFound means the database.
func (db *db) read(ctx context.Context, ref *firestore.DocumentRef) (*firestore.DocumentSnapshot, error) {
	snaps, err := db.client.GetAll(ctx, []*firestore.DocumentRef{ref})
	if err != nil {
		return nil, err
	}
	return snaps[0], nil
}
