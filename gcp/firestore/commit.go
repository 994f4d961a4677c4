package firestore

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"cloud.google.com/go/firestore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/subscriber/subscriber/internal/wake"
)

const (
	// maxCommitBytes is below the service's 10 MiB, which counts the documents
	// and index entries that a commit removes as well.
	maxCommitBytes = 8 << 20
	maxCommitSize  = 250
	maxRounds      = 50
)

var errStale = errors.New("other workers kept changing the documents")

// A change is a write on the condition that its document is as it was read.
// Reads are made outside transactions, whose locks would let one paused worker
// hold up all the others.
type change func(*firestore.Transaction) error

// commit applies all changes or none. It returns errStale if a condition failed.
func (db *db) commit(ctx context.Context, changes []change) error {
	if len(changes) == 0 {
		return nil
	}
	err := db.client.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
		for _, change := range changes {
			if err := change(tx); err != nil {
				return err
			}
		}
		return nil
	})
	switch status.Code(err) {
	case codes.FailedPrecondition, codes.AlreadyExists, codes.NotFound, codes.Aborted:
		return fmt.Errorf("%w: %s", errStale, status.Convert(err).Message())
	default:
		return err
	}
}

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
