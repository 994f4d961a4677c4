package firestore_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"

	"cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/store"
)

type indexField struct{ FieldPath, Order string }

type indexFile struct {
	Indexes        []struct{ Fields []indexField }
	FieldOverrides []struct {
		CollectionGroup, FieldPath string
		Indexes                    []struct{ Order string }
	}
}

func readIndexFile(t *testing.T) (file indexFile) {
	text, err := os.ReadFile("firestore.indexes.json")
	expect.NoError(t, err)
	expect.NoError(t, json.Unmarshal(text, &file))
	return file
}

// indexes returns the fields of each index on the records.
func (f indexFile) indexes() (all [][]indexField) {
	for _, index := range f.Indexes {
		all = append(all, index.Fields)
	}
	for _, field := range f.FieldOverrides {
		for _, index := range field.Indexes {
			all = append(all, []indexField{{field.FieldPath, index.Order}})
		}
	}
	return all
}

// requireIndexes refuses a query of records that no index covers, as the service does and the emulator does not.
func requireIndexes(indexes [][]indexField) grpc.DialOption {
	return onRead(func(request any) error {
		var q *firestorepb.StructuredQuery
		switch request := request.(type) {
		case *firestorepb.RunQueryRequest:
			q = request.GetStructuredQuery()
		case *firestorepb.RunAggregationQueryRequest:
			q = request.GetStructuredAggregationQuery().GetStructuredQuery()
		}
		if q == nil || q.GetFrom()[0].GetCollectionId() != "subscriber" {
			return nil
		}
		needed := indexFor(q)
		if slices.ContainsFunc(indexes, func(index []indexField) bool { return slices.Equal(index, needed) }) {
			return nil
		}
		return status.Errorf(codes.FailedPrecondition, "no index has the fields %v", needed)
	})
}

// indexFor returns a query's equalities, then its order, then any other field that it filters on.
func indexFor(q *firestorepb.StructuredQuery) []indexField {
	var equal, ordered []indexField
	for _, order := range q.GetOrderBy() {
		if path := order.GetField().GetFieldPath(); path != "__name__" {
			ordered = append(ordered, indexField{path, order.GetDirection().String()})
		}
	}
	for _, filter := range append(slices.Clone(q.GetWhere().GetCompositeFilter().GetFilters()), q.GetWhere()) {
		f := filter.GetFieldFilter()
		field := indexField{f.GetField().GetFieldPath(), "ASCENDING"}
		if f.GetOp() == firestorepb.StructuredQuery_FieldFilter_EQUAL {
			equal = append(equal, field)
		} else if f != nil && !slices.Contains(ordered, field) {
			ordered = append(ordered, field)
		}
	}
	return append(equal, ordered...)
}

// This also shows that each index in the file is used.
func testMigrationWaitsForIndexes(t *testing.T, p project) {
	p.importFormat1(t, 0)
	all := readIndexFile(t).indexes()
	var wg sync.WaitGroup
	for i, missing := range all {
		s := p.openWith(t, requireIndexes(slices.Delete(slices.Clone(all), i, i+1)))
		wg.Go(func() {
			_, err := s.Get(t.Context(), "r")
			expect.Is(t, err, store.ErrRefused)
			expect.Contains(t, fmt.Sprint(err), fmt.Sprint(missing))
		})
	}
	wg.Wait()
	format1 := p.format1Worker(t)
	expect.NoError(t, format1.due("run:"))
	expect.NoError(t, format1.checkSchema())
}

// A field that the file does not name gets two indexes, which every write pays for.
func testNoFieldIsIndexedByDefault(t *testing.T, p project) {
	full := store.Record{ID: "holder", Kind: "k", Name: "n", Parent: "p", State: "s", Queue: "q", Priority: 1, Attempts: 1, Key: "k", Data: []byte("d")}
	s := p.open(t)
	write(t, s, store.Write{Record: full, Append: make([]byte, 100_000)}, store.Write{Record: store.Record{ID: "blocked", Key: "k"}})
	claim(t, s, "", store.Ask{Queue: "q", Max: 1})
	named := map[string]bool{}
	for _, field := range readIndexFile(t).FieldOverrides {
		named[field.CollectionGroup+"."+field.FieldPath] = true
	}
	for _, collection := range []string{"subscriber", "subscriber_logs"} {
		for _, fields := range p.documents(t, collection) {
			for name := range fields {
				expect.Equal(t, collection+"."+name+" is in the file", named[collection+"."+name], true)
			}
		}
	}
}
