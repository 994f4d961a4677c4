package firestore_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	gfirestore "cloud.google.com/go/firestore"
	"cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/subscriber/subscriber/internal/expect"
)

// A format1Record has the fields and types that format 1 reads and writes.
type format1Record struct {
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

type format1Queue struct {
	Queue   string    `firestore:"queue"`
	Allowed time.Time `firestore:"allowed"`
	Claims  int64     `firestore:"claims"`
}

func hash(name string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(name))) }

// importFormat1 fills the project with what the release of format 1 wrote and some more records, and returns them all.
func (p project) importFormat1(t *testing.T, more int) []format1Record {
	export, err := os.ReadFile("testdata/format1.jsonl")
	expect.NoError(t, err)
	request := &firestorepb.CommitRequest{Database: "projects/" + p.id + "/databases/(default)"}
	for line := range bytes.Lines(export) {
		doc := new(firestorepb.Document)
		expect.NoError(t, protojson.Unmarshal(line, doc))
		doc.Name = request.Database + "/documents/" + doc.Name
		request.Writes = append(request.Writes, &firestorepb.Write{Operation: &firestorepb.Write_Update{Update: doc}})
	}
	_, err = firestorepb.NewFirestoreClient(p.dial(t)).Commit(t.Context(), request)
	expect.NoError(t, err)

	format1 := p.format1Worker(t)
	records := make([]format1Record, more)
	for i := range records {
		records[i] = format1Record{ID: fmt.Sprint("more", i), Queue: "more", Leased: i%2 == 0}
	}
	expect.NoError(t, format1.create(records...))
	records, err = decodeAll[format1Record](format1.records.Documents(t.Context()).GetAll())
	expect.NoError(t, err)
	return records
}

// documents returns the fields of a collection's documents.
func (p project) documents(t *testing.T, collection string) []map[string]any {
	all, err := decodeAll[map[string]any](p.client(t).Collection(collection).Documents(t.Context()).GetAll())
	expect.NoError(t, err)
	return all
}

func decodeAll[T any](snaps []*gfirestore.DocumentSnapshot, err error) ([]T, error) {
	all := make([]T, len(snaps))
	for i, snap := range snaps {
		if err == nil && snap.Exists() {
			err = snap.DataTo(&all[i])
		}
	}
	return all, err
}

// A format1Worker makes the requests of a worker of format 1 that has checked
// the schema. Each method goes as far as that release does before it changes anything.
type format1Worker struct {
	t               *testing.T
	client          *gfirestore.Client
	records, queues *gfirestore.CollectionRef
}

func (p project) format1Worker(t *testing.T) format1Worker {
	client := p.client(t)
	return format1Worker{t, client, client.Collection("subscriber"), client.Collection("subscriber_queues")}
}

// checkSchema is what such a worker does when it starts.
func (w format1Worker) checkSchema() error {
	snap, err := w.client.Doc("subscriber_meta/schema").Get(w.t.Context())
	if err == nil && snap.Data()["version"] != int64(1) {
		err = fmt.Errorf("the schema is %v", snap.Data())
	}
	return err
}

// read begins Get and every Write.
func (w format1Worker) read(id string) (*gfirestore.DocumentSnapshot, error) {
	snaps, err := w.client.GetAll(w.t.Context(), []*gfirestore.DocumentRef{w.records.Doc(hash(id))})
	if _, err := decodeAll[format1Record](snaps, err); err != nil {
		return nil, err
	}
	return snaps[0], nil
}

func (w format1Worker) create(records ...format1Record) error {
	earlier := time.Now().Add(-time.Minute)
	return w.client.RunTransaction(w.t.Context(), func(_ context.Context, tx *gfirestore.Transaction) (err error) {
		for _, r := range records {
			r.Version = 1
			r.Created, r.Updated, r.Due = earlier, earlier, earlier
			err = errors.Join(err, tx.Create(w.records.Doc(hash(r.ID)), r))
		}
		return err
	})
}

// put ends a Write of a record that has been read.
func (w format1Worker) put(snap *gfirestore.DocumentSnapshot, data string, leased bool) error {
	_, err := snap.Ref.Update(w.t.Context(), []gfirestore.Update{
		{Path: "version", Value: gfirestore.Increment(1)}, {Path: "data", Value: []byte(data)}, {Path: "leased", Value: leased},
	}, gfirestore.LastUpdateTime(snap.UpdateTime))
	return err
}

// due is what an engine asks before it claims runs.
func (w format1Worker) due(prefix string) error {
	heads, err := decodeAll[format1Record](w.records.Select("queue", "due").Where("queue", ">=", prefix).
		OrderBy("queue", gfirestore.Asc).OrderBy("due", gfirestore.Asc).OrderBy("created", gfirestore.Asc).Limit(1).Documents(w.t.Context()).GetAll())
	if err != nil || len(heads) == 0 {
		return err
	}
	_, err = decodeAll[format1Queue](w.queues.Where("allowed", ">", heads[0].Due).Documents(w.t.Context()).GetAll())
	return err
}

func (w format1Worker) claim(queue string) error {
	_, err := decodeAll[format1Queue](w.client.GetAll(w.t.Context(), []*gfirestore.DocumentRef{w.queues.Doc(hash(queue))}))
	if err == nil {
		_, err = decodeAll[format1Record](w.records.Where("queue", "==", queue).Where("due", "<=", time.Now()).
			OrderBy("due", gfirestore.Asc).OrderBy("created", gfirestore.Asc).Documents(w.t.Context()).GetAll())
	}
	return err
}

func (w format1Worker) list(kind, state string) error {
	_, err := decodeAll[format1Record](w.records.Where("kind", "==", kind).Where("state", "==", state).
		OrderBy("created", gfirestore.Desc).OrderBy("id", gfirestore.Desc).Documents(w.t.Context()).GetAll())
	return err
}
