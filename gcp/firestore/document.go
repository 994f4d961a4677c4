package firestore

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"

	"cloud.google.com/go/firestore"

	"github.com/subscriber/subscriber/store"
)

// maxData leaves room in a document's 1 MiB for the longest names that a record may get.
const maxData = 1_040_000

// A document is a [store.Record] as it is stored. Leaving out an empty field
// keeps the record out of the indexes on it.
type document struct {
	ID       string    `firestore:"id"`
	Version  int64     `firestore:"version"`
	Kind     string    `firestore:"kind"`
	Name     string    `firestore:"name,omitempty"`
	Parent   string    `firestore:"parent,omitempty"`
	State    string    `firestore:"state,omitempty"`
	Queue    string    `firestore:"queue,omitempty"`
	Due      time.Time `firestore:"due"`
	Leased   bool      `firestore:"leased"`
	Attempts int       `firestore:"attempts"`
	Created  time.Time `firestore:"created"`
	Updated  time.Time `firestore:"updated"`
	Data     []byte    `firestore:"data,omitempty"`
}

// A queueDocument holds a limited queue's rate, and serialises its claims.
type queueDocument struct {
	Queue   string    `firestore:"queue"`
	Allowed time.Time `firestore:"allowed"`
	Claims  int64     `firestore:"claims"` // a write that changed nothing would keep the update time
}

// key makes a valid document ID of any name, and spreads rising names over the service's servers.
func key(name string) string {
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:])
}

// decode returns a record with Version 0 for a missing document.
func decode(snap *firestore.DocumentSnapshot) (store.Record, error) {
	var d document
	if snap.Exists() {
		if err := snap.DataTo(&d); err != nil {
			return store.Record{}, fmt.Errorf("%s is not a record: %w", snap.Ref.Path, err)
		}
	}
	return store.Record(d), nil
}

func decodeAll(snaps []*firestore.DocumentSnapshot, err error) ([]store.Record, error) {
	if err != nil {
		return nil, err
	}
	records := make([]store.Record, len(snaps))
	for i, snap := range snaps {
		if records[i], err = decode(snap); err != nil {
			return nil, err
		}
	}
	return records, nil
}

// weight is at least what a record and its six index entries add to a commit.
func weight(r *store.Record) int {
	names := len(r.ID) + len(r.Kind) + len(r.Name) + len(r.Parent) + len(r.State) + len(r.Queue)
	return len(r.Data) + 7*(names+300)
}

// set is the update that stores a field which is left out when empty.
func set(field, value string) firestore.Update {
	if value == "" {
		return firestore.Update{Path: field, Value: firestore.Delete}
	}
	return firestore.Update{Path: field, Value: value}
}
