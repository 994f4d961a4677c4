package firestore

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"cloud.google.com/go/firestore"
	"google.golang.org/api/iterator"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/subscriber/subscriber/internal/wake"
)

const (
	// maxCommitBytes is below the 4 MiB that Google's emulator takes in a request,
	// and the service's 10 MiB, which counts what a commit removes as well.
	maxCommitBytes   = 4_000_000
	maxCommitRecords = 250
	maxRounds        = 50
)

var errStale = errors.New("other workers kept changing the documents")

// A change is a write, mostly on the condition that its document is as it was
// read. Reads are made outside transactions, whose locks would let one paused
// worker hold up all the others.
type change func(*writeBatch)

//nolint:staticcheck // WriteBatch is deprecated, but its successors take a second round trip or are not atomic.
type writeBatch = firestore.WriteBatch

func create[T any](ref *firestore.DocumentRef, doc T) change {
	return func(b *writeBatch) { b.Create(ref, doc) }
}

func update(snap *firestore.DocumentSnapshot, fields ...firestore.Update) change {
	return func(b *writeBatch) { b.Update(snap.Ref, fields, firestore.LastUpdateTime(snap.UpdateTime)) }
}

func remove(ref *firestore.DocumentRef, conditions ...firestore.Precondition) change {
	return func(b *writeBatch) { b.Delete(ref, conditions...) }
}

// commit applies all changes or none. It returns errStale if a condition failed.
// The commit may then have been applied: Google's client repeats it when the reply is lost.
func (db *db) commit(ctx context.Context, changes []change) error {
	if len(changes) == 0 {
		return nil
	}
	batch := db.client.Batch() //nolint:staticcheck // See writeBatch.
	for _, change := range changes {
		change(batch)
	}
	_, err := batch.Commit(ctx)
	switch status.Code(err) {
	case codes.FailedPrecondition, codes.AlreadyExists, codes.NotFound, codes.Aborted:
		return fmt.Errorf("%w: %s", errStale, status.Convert(err).Message())
	default:
		return err
	}
}

// commitName returns a name by which a commit can be recognised in the documents that it changed.
func commitName() string { return strconv.FormatUint(rand.Uint64(), 36) }

// untilFresh repeats a round of reading and committing while it loses to other workers.
func untilFresh(ctx context.Context, round func() error) error {
	for n := time.Duration(1); ; n++ {
		err := round()
		if !errors.Is(err, errStale) || n == maxRounds {
			return err
		}
		if !wake.Sleep(ctx, rand.N(n*5*time.Millisecond)) {
			return context.Cause(ctx)
		}
	}
}

// read differs from ref.Get in that a missing document is no error, so NotFound means the database.
func (db *db) read(ctx context.Context, ref *firestore.DocumentRef) (*firestore.DocumentSnapshot, error) {
	snaps, err := db.client.GetAll(ctx, []*firestore.DocumentRef{ref})
	if err != nil {
		return nil, err
	}
	return snaps[0], nil
}

func (db *db) readAll(ctx context.Context, refs []*firestore.DocumentRef) ([]*firestore.DocumentSnapshot, error) {
	if len(refs) == 0 {
		return nil, nil
	}
	return db.client.GetAll(ctx, refs)
}

// scan passes a query's documents to visit as they arrive, until it returns false.
func scan(ctx context.Context, q firestore.Query, visit func(*firestore.DocumentSnapshot) (bool, error)) error {
	results := q.Documents(ctx)
	defer results.Stop()
	for {
		snap, err := results.Next()
		if errors.Is(err, iterator.Done) {
			return nil
		}
		if err != nil {
			return err
		}
		if more, err := visit(snap); !more || err != nil {
			return err
		}
	}
}
