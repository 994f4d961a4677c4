// Package firestore is a [store.Store] on Google Cloud Firestore in Native
// mode. The database needs the indexes of firestore.indexes.json.
package firestore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"cloud.google.com/go/firestore"
	"google.golang.org/api/option"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/subscriber/subscriber/internal/groupcommit"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

// commitsInFlight is more than one because a commit spends its time on the network.
const commitsInFlight = 4

// A Store keeps each record in a Firestore document.
type Store struct {
	project, database, collection string
	options                       []option.ClientOption
	checkInterval                 time.Duration

	watchers  wake.Watchers
	committer *groupcommit.Committer

	mu     sync.Mutex
	db     *db
	closed bool
}

var _ store.Store = (*Store)(nil)

// A db is a store's client and its places in the database.
type db struct {
	client                      *firestore.Client
	records, logs, keys, queues *firestore.CollectionRef
	schema                      *firestore.DocumentRef

	checker       *checker
	creationTimes creationClock
}

// An Option changes a default of [New].
type Option func(*Store)

// WithDatabase names the database. Without it, or with "", it is the project's default one.
func WithDatabase(id string) Option { return func(s *Store) { s.database = id } }

// WithCollection names the records' collection. Without it, or with "", it is "subscriber".
// The store also uses those whose names add "_logs", "_keys", "_queues" and "_meta".
func WithCollection(name string) Option { return func(s *Store) { s.collection = name } }

// WithClientOptions passes options, such as credentials, to Google's client.
func WithClientOptions(opts ...option.ClientOption) Option {
	return func(s *Store) { s.options = append(s.options, opts...) }
}

// New returns a store in a Google Cloud project. It connects on first use, with
// Application Default Credentials, or to FIRESTORE_EMULATOR_HOST if that is set.
func New(project string, opts ...Option) *Store {
	s := &Store{project: project, checkInterval: 10 * time.Second}
	for _, opt := range opts {
		opt(s)
	}
	s.database = cmp.Or(s.database, firestore.DefaultDatabaseID)
	s.collection = cmp.Or(s.collection, "subscriber")
	s.committer = groupcommit.New(s.commitWrites, commitsInFlight)
	return s
}

// Watch implements [store.Store]. It sees only the writes made through s.
func (s *Store) Watch(ctx context.Context, wake func()) { s.watchers.Watch(ctx, wake) }

// Close implements [store.Store]. A migration that is under way goes on at the database's next use.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	db := s.db
	s.db = nil
	s.closed = true
	if db == nil {
		return nil
	}
	db.checker.stop()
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
	s.db = &db{
		client:  client,
		records: records,
		logs:    client.Collection(s.collection + "_logs"),
		keys:    client.Collection(s.collection + "_keys"),
		queues:  client.Collection(s.collection + "_queues"),
		schema:  client.Collection(s.collection + "_meta").Doc("schema"),
	}
	s.db.checker = newChecker(s.db, s.checkInterval)
	return s.db, nil
}

// ready returns the database once it is in this release's format.
func (s *Store) ready(ctx context.Context) (*db, error) {
	db, err := s.connect()
	if err != nil {
		return nil, err
	}
	return db, db.checker.wait(ctx)
}

// use calls do once the store is ready, and again while it returns errStale.
func use[T any](ctx context.Context, s *Store, do func(*db) (T, error)) (T, error) {
	var none, result T
	db, err := s.ready(ctx)
	if err != nil {
		return none, explain(err)
	}
	err = untilFresh(ctx, func() (err error) {
		result, err = do(db)
		return err
	})
	if err != nil {
		return none, explain(err)
	}
	return result, nil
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
