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
	Version  int64     `firestore:"revision"`
	Kind     string    `firestore:"kind"`
	Name     string    `firestore:"name,omitempty"`
	Parent   string    `firestore:"parent,omitempty"`
	State    string    `firestore:"ownState,omitempty"`
	Queue    string    `firestore:"queue,omitempty"`
	Priority int       `firestore:"priority,omitempty"`
	Due      time.Time `firestore:"due"`
	Holder   string    `firestore:"holder,omitempty"`
	Attempts int       `firestore:"attempts,omitempty"`
	Key      string    `firestore:"key,omitempty"`
	Blocked  bool      `firestore:"blocked,omitempty"`
	Created  time.Time `firestore:"created"`
	Changed  time.Time `firestore:"changed"`
	Updated  time.Time `firestore:"updated"`
	Data     []byte    `firestore:"data,omitempty"`
	Log      logHead   `firestore:"log"`
	// Commit and Claim name the last commits that wrote and claimed the record.
	Commit string `firestore:"commit,omitempty"`
	Claim  string `firestore:"claim,omitempty"`

	// The rest is set by derive.
	ListedState string `firestore:"state,omitempty"`
	Rank        int    `firestore:"rank,omitempty"` // 1 for the highest priority; absent if no claim can take the record
	Held        bool   `firestore:"held,omitempty"`
	Fence       string `firestore:"version"`
}

// derive sets the fields that exist for the sake of queries and of format 1.
func (d *document) derive() {
	r := d.record()
	d.ListedState = r.ListedState()
	d.Rank = 0
	if d.Queue != "" && !d.Blocked {
		d.Rank = store.MaxPriority + 1 - d.Priority
	}
	d.Held = d.Rank > 0 && d.Holder != ""
	d.Fence = fence
}

// record returns the record without its log.
func (d *document) record() store.Record {
	return store.Record{
		ID: d.ID, Version: d.Version, Kind: d.Kind, Name: d.Name, Parent: d.Parent, State: d.State,
		Queue: d.Queue, Priority: d.Priority, Due: d.Due, Holder: d.Holder, Attempts: d.Attempts, Key: d.Key, Blocked: d.Blocked,
		Created: d.Created, Changed: d.Changed, Updated: d.Updated, Data: d.Data,
	}
}

// fields returns an update of everything that can change, but for the data and the log.
func (d *document) fields() []firestore.Update {
	d.derive()
	return []firestore.Update{
		field("revision", d.Version), field("ownState", d.State), field("queue", d.Queue), field("priority", d.Priority),
		field("due", d.Due), field("holder", d.Holder), field("attempts", d.Attempts), field("key", d.Key), field("blocked", d.Blocked),
		field("changed", d.Changed), field("updated", d.Updated), field("commit", d.Commit), field("claim", d.Claim),
		field("state", d.ListedState), field("rank", d.Rank), field("held", d.Held), field("version", d.Fence),
	}
}

// field stores a value, or removes the field if the value is empty.
func field[T comparable](path string, value T) firestore.Update {
	var empty T
	if value == empty {
		return firestore.Update{Path: path, Value: firestore.Delete}
	}
	return firestore.Update{Path: path, Value: value}
}

// weight is at least what the document and its index entries add to a commit.
func (d *document) weight() int {
	const copies, overhead = 8, 300
	names := len(d.ID) + len(d.Kind) + len(d.Name) + len(d.Parent) + len(d.State) + len(d.Queue) + len(d.Key) + len(d.Holder)
	return len(d.Data) + len(d.Log.Tail) + copies*(names+overhead)
}

// A loaded is a document that has been read. Its Version is 0 if it is missing.
type loaded struct {
	snap *firestore.DocumentSnapshot
	doc  document
}

func load(snap *firestore.DocumentSnapshot) (*loaded, error) {
	l := &loaded{snap: snap}
	if !snap.Exists() {
		return l, nil
	}
	if err := snap.DataTo(&l.doc); err != nil {
		return nil, fmt.Errorf("%s is not a record: %w", snap.Ref.Path, err)
	}
	return l, nil
}

func loadAll(snaps []*firestore.DocumentSnapshot, err error) ([]*loaded, error) {
	if err != nil {
		return nil, err
	}
	all := make([]*loaded, len(snaps))
	for i, snap := range snaps {
		all[i], err = load(snap)
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// hash makes a valid document ID of any name, and spreads rising names over the service's servers.
func hash(name string) string {
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:])
}

// readTime is the service's clock, at the precision that it stores.
func readTime(snap *firestore.DocumentSnapshot) time.Time {
	return snap.ReadTime.Truncate(time.Microsecond)
}
