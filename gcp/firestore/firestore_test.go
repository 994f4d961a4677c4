package firestore_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	gfirestore "cloud.google.com/go/firestore"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/subscriber/subscriber/gcp/firestore"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

// A project is an empty project on the emulator.
type project struct{ address, id string }

func newProject(address string) project {
	return project{address, "test-" + strings.ToLower(rand.Text()[:12])}
}

// dial gives the client a ready connection, so that it looks for no credentials or endpoint.
func (p project) dial(t *testing.T, opts ...grpc.DialOption) []option.ClientOption {
	conn, err := grpc.NewClient("passthrough:///"+p.address, append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	if err != nil {
		t.Fatal(err)
	}
	return []option.ClientOption{option.WithGRPCConn(conn), option.WithoutAuthentication()}
}

func (p project) open(t *testing.T, opts ...firestore.Option) *firestore.Store {
	return p.openWith(t, grpc.EmptyDialOption{}, opts...)
}

func (p project) openWith(t *testing.T, dial grpc.DialOption, opts ...firestore.Option) *firestore.Store {
	s := firestore.New(p.id, append(opts, firestore.WithClientOptions(p.dial(t, dial)...))...)
	t.Cleanup(func() { s.Close() })
	return s
}

func write(t *testing.T, s store.Store, writes ...store.Write) {
	t.Helper()
	results, err := s.Write(t.Context(), writes)
	if err := errors.Join(err, errors.Join(results...)); err != nil {
		t.Fatal(err)
	}
}

func version(t *testing.T, s store.Store, id string) int64 {
	t.Helper()
	r, err := storeio.Lookup(t.Context(), s, id)
	if err != nil {
		t.Fatal(err)
	}
	return r.Version
}

func TestOnEmulator(t *testing.T) {
	t.Setenv("FIRESTORE_EMULATOR_HOST", "")
	address := testenv.Firestore(t)
	t.Run("Suite", func(t *testing.T) {
		indexed := requireIndexes(t)
		subscribertest.TestStore(t, func(t *testing.T) func() store.Store {
			p := newProject(address)
			return func() store.Store { return p.openWith(t, indexed) }
		})
	})
	for name, test := range map[string]func(*testing.T, project){
		"NewerSchema":   testNewerSchema,
		"FailedStart":   testFailedStart,
		"Places":        testPlaces,
		"SizeLimit":     testSizeLimit,
		"FullBatch":     testFullBatch,
		"LargeRecords":  testLargeRecords,
		"ChangedMidway": testChangedMidway,
	} {
		t.Run(name, func(t *testing.T) { test(t, newProject(address)) })
	}
}

func testNewerSchema(t *testing.T, p project) {
	version(t, p.open(t), "r")
	client, err := gfirestore.NewClient(t.Context(), p.id, p.dial(t)...)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if _, err := client.Doc("subscriber_meta/schema").Update(t.Context(), []gfirestore.Update{{Path: "version", Value: 2}}); err != nil {
		t.Fatal(err)
	}
	if _, err := p.open(t).Get(t.Context(), "r"); !errors.Is(err, store.ErrRefused) || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("got %v, want the schema refused", err)
	}
}

// The emulator lets everybody in, so the service's answers are put in its place.
func testFailedStart(t *testing.T, p project) {
	var answer atomic.Uint32
	s := p.openWith(t, grpc.WithStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		if err := status.Error(codes.Code(answer.Load()), "no"); err != nil {
			return nil, err
		}
		return next(ctx, desc, cc, method, opts...)
	}))
	for code, refused := range map[codes.Code]bool{
		codes.Unauthenticated: true, codes.PermissionDenied: true, codes.NotFound: true, codes.InvalidArgument: true, codes.Unknown: false,
	} {
		answer.Store(uint32(code))
		if _, err := s.Get(t.Context(), "r"); err == nil || errors.Is(err, store.ErrRefused) != refused {
			t.Errorf("%v: got %v, want an error with refused = %v", code, err, refused)
		}
	}
	answer.Store(uint32(codes.OK))
	write(t, s, store.Write{Record: store.Record{ID: "r"}})
}

func testPlaces(t *testing.T, p project) {
	for _, s := range []store.Store{p.open(t), p.open(t, firestore.WithDatabase("other")), p.open(t, firestore.WithCollection("other"))} {
		write(t, s, store.Write{Record: store.Record{ID: "r"}}) // a conflict, if two were one place
	}
	if _, err := p.open(t, firestore.WithCollection("a/b")).Get(t.Context(), "r"); !errors.Is(err, store.ErrRefused) {
		t.Errorf("got %v, want a document's path refused", err)
	}
	t.Setenv("FIRESTORE_EMULATOR_HOST", p.address)
	s := firestore.New(p.id, firestore.WithClientOptions(option.WithoutAuthentication()))
	defer s.Close()
	if version(t, s, "r") != 1 {
		t.Error("FIRESTORE_EMULATOR_HOST led elsewhere")
	}
}

func testSizeLimit(t *testing.T, p project) {
	s, long := p.open(t), strings.Repeat("x", store.MaxID)
	largest := store.Record{ID: long, Kind: long, Name: long, Parent: long, State: long, Queue: long, Data: make([]byte, 1_040_000)}
	results, err := s.Write(t.Context(), []store.Write{{Record: store.Record{ID: "over", Data: make([]byte, 1_040_001)}}, {Record: largest}})
	if err != nil || !errors.Is(results[0], store.ErrTooLarge) || results[1] != nil {
		t.Fatalf("got %v and %v, want only the first too large", results, err)
	}
	if version(t, s, "over") != 0 || version(t, s, long) != 1 {
		t.Error("the stored records differ from the results")
	}
}

// drain checks that claims return the records of writes, in order.
func drain(t *testing.T, s store.Store, writes []store.Write) {
	t.Helper()
	for len(writes) > 0 {
		claimed, err := s.Claim(t.Context(), store.Claim{Queue: "q", Max: store.MaxBatch, Lease: time.Hour})
		if err != nil || len(claimed) == 0 {
			t.Fatalf("claimed nothing with %d left: %v", len(writes), err)
		}
		for _, r := range claimed {
			if r.ID != writes[0].ID || !bytes.Equal(r.Data, writes[0].Data) {
				t.Fatalf("claimed %s, want %s and its data", r.ID, writes[0].ID)
			}
			writes = writes[1:]
		}
	}
}

func testFullBatch(t *testing.T, p project) {
	s, writes := p.open(t), make([]store.Write, store.MaxBatch)
	for i := range writes {
		writes[i].ID, writes[i].Queue = fmt.Sprint(i), "q"
	}
	write(t, s, writes...)
	drain(t, s, writes)
}

// Together these records are more than one commit may touch.
func testLargeRecords(t *testing.T, p project) {
	s, writes := p.open(t), make([]store.Write, 12)
	for i := range writes {
		writes[i].Record = store.Record{ID: fmt.Sprint(i), Queue: "q", Data: bytes.Repeat([]byte{byte(i)}, 1_000_000)}
		write(t, s, writes[i])
	}
	drain(t, s, writes)
	for i, w := range writes {
		writes[i] = store.Write{Op: store.Delete, Record: store.Record{ID: w.ID, Version: 2}}
	}
	write(t, s, writes...)
	if due, err := s.Due(t.Context(), ""); err != nil || len(due) > 0 {
		t.Errorf("got %v and %v, want nothing left", due, err)
	}
}

// Another worker writes between a batch's read and its commit.
func testChangedMidway(t *testing.T, p project) {
	at := func(op store.Op, id string, version int64) store.Write {
		return store.Write{Op: op, Record: store.Record{ID: id, Version: version}}
	}
	other := p.open(t)
	for i, race := range []struct {
		ours, theirs store.Op
		version      int64
	}{{store.Put, store.Put, 0}, {store.Patch, store.Put, 1}, {store.Put, store.Delete, 1}, {store.Delete, store.Patch, 1}} {
		id, raced := fmt.Sprint(i), false
		write(t, other, at(store.Put, "beside"+id, 0))
		if race.version > 0 {
			write(t, other, at(store.Put, id, 0))
		}
		s := p.openWith(t, grpc.WithUnaryInterceptor(func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			if !raced && strings.HasSuffix(method, "/Commit") {
				raced = true
				write(t, other, at(race.theirs, id, race.version))
			}
			return next(ctx, method, req, reply, cc, opts...)
		}))
		results, err := s.Write(t.Context(), []store.Write{at(store.Patch, "beside"+id, 1), at(race.ours, id, race.version)})
		if err != nil || results[0] != nil || !errors.Is(results[1], store.ErrConflict) || version(t, other, "beside"+id) != 2 {
			t.Errorf("%+v: got %v and %v, want only the second to conflict", race, results, err)
		}
	}
}
