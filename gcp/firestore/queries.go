package firestore

import (
	"time"

	"cloud.google.com/go/firestore"

	"github.com/subscriber/subscriber/store"
)

// Each of these queries has its index in firestore.indexes.json.

func (db *db) dueAt(queue string, rank int, now time.Time) firestore.Query {
	return db.records.Where("queue", "==", queue).Where("rank", "==", rank).Where("due", "<=", now).
		OrderBy("due", firestore.Asc).OrderBy("created", firestore.Asc)
}

func (db *db) leasesEnding(queue string, after, until time.Time) firestore.Query {
	return db.records.Where("queue", "==", queue).Where("held", "==", true).
		Where("due", ">", after).Where("due", "<=", until).OrderBy("due", firestore.Asc)
}

func (db *db) heldBy(holder string) firestore.Query {
	return db.records.Where("holder", "==", holder)
}

func (db *db) byAge(queue string) firestore.Query {
	return db.records.Where("queue", "==", queue).OrderBy("created", firestore.Asc)
}

func (db *db) waitingFor(key string) firestore.Query {
	return db.records.Where("key", "==", key).Where("blocked", "==", true).OrderBy("created", firestore.Asc)
}

func (db *db) matching(f store.Filter) firestore.Query {
	q := db.records.Where("kind", "==", f.Kind).Where("state", "==", f.State)
	if f.Parent != "" {
		q = q.Where("parent", "==", f.Parent)
	}
	if f.Name != "" {
		q = q.Where("name", "==", f.Name)
	}
	if f.Limit > 0 {
		q = q.Limit(f.Limit)
	}
	return q.OrderBy("changed", firestore.Desc).OrderBy("id", firestore.Desc)
}

func (db *db) format1Records() firestore.Query {
	return db.records.OrderBy("leased", firestore.Asc)
}
