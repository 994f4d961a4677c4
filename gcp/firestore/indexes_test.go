package firestore_test

import (
	"context"
	"encoding/json"
	"os"
	"slices"
	"testing"

	"cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc"
)

type indexField struct{ FieldPath, Order string }

// requireIndexes fails the test on a query of records that firestore.indexes.json
// does not cover. The service would refuse it, but the emulator does not.
func requireIndexes(t *testing.T) grpc.DialOption {
	var file struct {
		Indexes []struct{ Fields []indexField }
	}
	text, err := os.ReadFile("firestore.indexes.json")
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(text, &file); err != nil {
		t.Fatal(err)
	}
	check := func(q *firestorepb.StructuredQuery) {
		if q == nil || q.GetFrom()[0].GetCollectionId() != "subscriber" {
			return
		}
		needed := indexFor(q)
		for _, index := range file.Indexes {
			if slices.Equal(index.Fields, needed) {
				return
			}
		}
		t.Errorf("no index has the fields %v", needed)
	}
	return grpc.WithStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		stream, err := next(ctx, desc, cc, method, opts...)
		return queryStream{stream, check}, err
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
		switch field := (indexField{f.GetField().GetFieldPath(), "ASCENDING"}); {
		case f.GetOp() == firestorepb.StructuredQuery_FieldFilter_EQUAL:
			equal = append(equal, field)
		case f != nil && !slices.Contains(ordered, field):
			ordered = append(ordered, field)
		}
	}
	return append(equal, ordered...)
}

type queryStream struct {
	grpc.ClientStream
	check func(*firestorepb.StructuredQuery)
}

func (s queryStream) SendMsg(m any) error {
	switch request := m.(type) {
	case *firestorepb.RunQueryRequest:
		s.check(request.GetStructuredQuery())
	case *firestorepb.RunAggregationQueryRequest:
		s.check(request.GetStructuredAggregationQuery().GetStructuredQuery())
	}
	return s.ClientStream.SendMsg(m)
}
