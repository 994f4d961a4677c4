package firestore_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	gfirestore "cloud.google.com/go/firestore"
	"google.golang.org/api/option"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/subscriber/subscriber/gcp/firestore"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

func TestOnEmulator(t *testing.T) {
	t.Setenv("FIRESTORE_EMULATOR_HOST", "")
	emulator := project{address: testenv.Firestore(t), indexed: requireIndexes(readIndexFile(t).indexes())}
	t.Run("Suite", func(t *testing.T) {
		subscribertest.TestStore(t, func(t *testing.T) func() store.Store {
			p := emulator.another()
			return func() store.Store { return p.open(t) }
		})
	})
	for name, test := range map[string]func(*testing.T, project){
		"NewerSchema":                  testNewerSchema,
		"FailedStart":                  testFailedStart,
		"Places":                       testPlaces,
		"SizeLimits":                   testSizeLimits,
		"LongLog":                      testLongLog,
		"LargeRecords":                 testLargeRecords,
		"ChangedMidway":                testChangedMidway,
		"KeyChangedMidway":             testKeyChangedMidway,
		"CommitSentTwice":              testCommitSentTwice,
		"IdlePoll":                     testIdlePoll,
		"NoFieldIsIndexedByDefault":    testNoFieldIsIndexedByDefault,
		"Migration":                    testMigration,
		"MigrationWaitsForIndexes":     testMigrationWaitsForIndexes,
		"MigrationOfLargeRecords":      testMigrationOfLargeRecords,
		"MigrationFromTwoProcesses":    testMigrationFromTwoProcesses,
		"MigrationKilledAtEachWrite":   testMigrationKilledAtEachWrite,
		"MigrationOutlastsItsCaller":   testMigrationOutlastsItsCaller,
		"MigratedRunsFinish":           testMigratedRunsFinish,
		"ClaimedMidway":                testClaimedMidway,
		"Format1WorkerFails":           testFormat1WorkerFails,
		"Format1WorkerWritesMeanwhile": testFormat1WorkerWritesMeanwhile,
		"Format1WorkerAddsLater":       testFormat1WorkerAddsLater,
	} {
		t.Run(name, func(t *testing.T) { test(t, emulator.another()) })
	}
}

func testNewerSchema(t *testing.T, p project) {
	connected := p.open(t, firestore.WithCheckInterval(time.Millisecond))
	get(t, connected, "r")
	_, err := p.client(t).Doc("subscriber_meta/schema").Update(t.Context(), []gfirestore.Update{{Path: "version", Value: 3}})
	expect.NoError(t, err)
	_, err = p.open(t).Get(t.Context(), "r")
	expect.Is(t, err, store.ErrRefused)
	expect.Fails(t, err, "version 3")
	subscribertest.Eventually(t, "a connected store is refused", func() bool {
		_, err := connected.Get(t.Context(), "r")
		return errors.Is(err, store.ErrRefused)
	})
}

// The emulator lets everybody in, so the service's answers are put in its place.
func testFailedStart(t *testing.T, p project) {
	var answer atomic.Uint32
	s := p.openWith(t, onRead(func(any) error { return status.Error(codes.Code(answer.Load()), "no") }))
	for code, refused := range map[codes.Code]bool{
		codes.Unauthenticated: true, codes.PermissionDenied: true, codes.NotFound: true, codes.InvalidArgument: true, codes.Unknown: false,
	} {
		answer.Store(uint32(code))
		if _, err := s.Get(t.Context(), "r"); err == nil || errors.Is(err, store.ErrRefused) != refused {
			t.Errorf("%v: got %v, want an error with refused = %v", code, err, refused)
		}
	}
	answer.Store(uint32(codes.OK))
	write(t, s, at(store.Put, "r", 0))
}

func testPlaces(t *testing.T, p project) {
	for _, s := range []store.Store{p.open(t), p.open(t, firestore.WithDatabase("other")), p.open(t, firestore.WithCollection("other"))} {
		write(t, s, at(store.Put, "r", 0)) // a conflict, if two were one place
	}
	_, err := p.open(t, firestore.WithCollection("a/b")).Get(t.Context(), "r")
	expect.Is(t, err, store.ErrRefused)

	t.Setenv("FIRESTORE_EMULATOR_HOST", p.address)
	s := firestore.New(p.id, firestore.WithClientOptions(option.WithoutAuthentication()))
	defer s.Close()
	expect.Equal(t, "version at FIRESTORE_EMULATOR_HOST", get(t, s, "r").Version, 1)
}

func testSizeLimits(t *testing.T, p project) {
	const maxData, maxWrite, maxRecord = 1_040_000, 4_000_000, 9_000_000
	s := p.open(t)
	long := strings.Repeat("x", store.MaxID)
	largest := store.Record{ID: long, Kind: "letter", Name: long, Parent: long, State: "cancelled", Queue: long, Key: long, Data: make([]byte, maxData)}
	entry := bytes.Repeat([]byte("12345678"), (maxWrite-maxData)/8)
	results := s.Write(t.Context(),
		store.Write{Record: store.Record{ID: "data", Data: make([]byte, maxData+1)}},
		store.Write{Record: store.Record{ID: "log"}, Append: make([]byte, maxWrite+1)},
		store.Write{Record: largest, Append: entry},
		store.Write{Record: store.Record{ID: "next", Key: long, Data: largest.Data}},
	)
	expect.Is(t, results[0], store.ErrTooLarge)
	expect.Is(t, results[1], store.ErrTooLarge)
	expect.NoError(t, errors.Join(results[2:]...))
	expect.Equal(t, "versions of the refused", get(t, s, "data").Version+get(t, s, "log").Version, 0)

	const lengths = 8 // of the two entries that are stored when the third comes
	log := [][]byte{entry, make([]byte, maxWrite), make([]byte, maxRecord-2*maxWrite-lengths)}
	for i, entry := range log[1:] {
		w := at(store.Patch, long, int64(1+i))
		w.Append = entry
		write(t, s, w)
	}
	claimed, err := s.Claim(t.Context(), store.Claim{Holder: long, Lease: time.Hour, Asks: []store.Ask{{Queue: long, Max: 1}}})
	expect.NoError(t, err)
	r := claimed.Records[0]
	expect.Equal(t, "the log is whole", slices.EqualFunc(r.Log, log, bytes.Equal), true)
	expect.Is(t, s.Write(t.Context(), store.Write{Record: r, Append: []byte("x")})[0], store.ErrTooLarge)
	write(t, s, store.Write{Record: r}, at(store.Delete, long, r.Version+1))
	expect.Equal(t, "chunks left", len(p.documents(t, "subscriber_logs")), 0)
	write(t, s, at(store.Delete, "next", 1))
	expect.Equal(t, "keys left", len(p.documents(t, "subscriber_keys")), 0)
}

func testLongLog(t *testing.T, p project) {
	s := p.open(t)
	var log [][]byte
	for i := range 40 {
		w := at(store.Put, "r", int64(i))
		w.Append = bytes.Repeat([]byte{byte(i)}, 2000)
		write(t, s, w)
		log = append(log, w.Append)
	}
	expect.Equal(t, "chunks", len(p.documents(t, "subscriber_logs")), 2)
	grown := at(store.Patch, "r", 40)
	grown.Data = make([]byte, 1_040_000)
	write(t, s, grown)
	expect.Equal(t, "log", get(t, s, "r").Log, log)
}

// Together these records are more than one commit may touch.
func testLargeRecords(t *testing.T, p project) {
	s := p.open(t)
	var want []string
	var deletes []store.Write
	for i := range 6 {
		id := fmt.Sprint(i)
		write(t, s, store.Write{Record: store.Record{ID: id, Queue: "q", Data: make([]byte, 1_000_000)}})
		want = append(want, id)
		deletes = append(deletes, at(store.Delete, id, 2))
	}
	ask := store.Ask{Queue: "q", Max: store.MaxBatch}
	expect.Equal(t, "first claim", idsOf(claim(t, s, "", ask).Records), want[:4])
	expect.Equal(t, "second claim", idsOf(claim(t, s, "", ask).Records), want[4:])
	write(t, s, deletes...)
	expect.Equal(t, "queues left", len(claim(t, s, "").Next), 0)
}

// interrupted returns a store whose first commit comes right after another worker's writes.
func (p project) interrupted(t *testing.T, other store.Store, writes ...store.Write) store.Store {
	return p.openWith(t, onCommit(func(_ context.Context, send func() error) error {
		write(t, other, writes...)
		writes = nil
		return send()
	}))
}

func testChangedMidway(t *testing.T, p project) {
	other := p.open(t)
	for i, race := range []struct {
		ours, theirs store.Op
		version      int64
	}{{store.Put, store.Put, 0}, {store.Patch, store.Put, 1}, {store.Put, store.Delete, 1}, {store.Delete, store.Patch, 1}, {store.Renew, store.Patch, 1}} {
		id := fmt.Sprint(i)
		write(t, other, at(store.Put, "beside"+id, 0))
		if race.version > 0 {
			write(t, other, at(store.Put, id, 0))
		}
		s := p.interrupted(t, other, at(race.theirs, id, race.version))
		results := s.Write(t.Context(), at(store.Patch, "beside"+id, 1), at(race.ours, id, race.version))
		expect.NoError(t, results[0])
		expect.Is(t, results[1], store.ErrConflict)
		expect.Equal(t, "version of the other record", get(t, other, "beside"+id).Version, 2)
	}
}

// A claim that loses a record to another write does not return what its holder had before.
func testClaimedMidway(t *testing.T, p project) {
	other := p.open(t)
	for _, id := range []string{"held", "deleted", "left"} {
		write(t, other, store.Write{Record: store.Record{ID: id, Queue: "q"}})
	}
	terms := store.Claim{Holder: "h", Lease: time.Hour, Asks: []store.Ask{{Queue: "q", Max: 1}}}
	_, err := other.Claim(t.Context(), terms)
	expect.NoError(t, err)
	claimed, err := p.interrupted(t, other, at(store.Delete, "deleted", 1)).Claim(t.Context(), terms)
	expect.NoError(t, err)
	expect.Equal(t, "claimed", idsOf(claimed.Records), []string{"left"})
}

func testKeyChangedMidway(t *testing.T, p project) {
	s := p.open(t)
	join := func(id string) store.Write { return store.Write{Record: store.Record{ID: id, Queue: "q", Key: "k"}} }
	leave := func(id string) store.Write { return at(store.Delete, id, 1) }
	expectHolder := func(id string) {
		t.Helper()
		expect.Equal(t, id+" is blocked", get(t, s, id).Blocked, false)
		holder, err := s.KeyHolder(t.Context(), "k")
		expect.NoError(t, err)
		expect.Equal(t, "holder", holder, id)
	}
	write(t, s, join("a"))
	write(t, p.interrupted(t, s, leave("a")), join("b"))
	expectHolder("b")
	write(t, p.interrupted(t, s, join("c"), join("d"), join("e")), leave("b"))
	expectHolder("c")
	write(t, p.interrupted(t, s, leave("d")), leave("c"))
	expectHolder("e")
}

// Google's client repeats a commit whose reply is lost, and the conditions of the second fail.
func testCommitSentTwice(t *testing.T, p project) {
	var lose atomic.Bool
	s := p.openWith(t, onCommit(func(_ context.Context, send func() error) error {
		if lose.Swap(false) {
			expect.NoError(t, send())
			return status.Error(codes.Unavailable, "the reply is lost")
		}
		return send()
	}))
	write(t, s, store.Write{Record: store.Record{ID: "first", Queue: "q"}})
	lose.Store(true)
	write(t, s, store.Write{Record: store.Record{ID: "second", Queue: "q"}})
	lose.Store(true)
	claimed := claim(t, s, "", store.Ask{Queue: "q", Max: 1}).Records
	expect.Equal(t, "claimed", idsOf(claimed), []string{"first"})
	expect.Equal(t, "attempts", []int{get(t, s, "first").Attempts, get(t, s, "second").Attempts}, []int{1, 0})
}

// Each request of a poll reads one document.
func testIdlePoll(t *testing.T, p project) {
	var requests atomic.Int32
	s := p.openWith(t, onRead(func(any) error {
		requests.Add(1)
		return nil
	}))
	poll := func() int32 {
		before := requests.Load()
		claim(t, s, "run:", store.Ask{Queue: "run:a", Max: 10}, store.Ask{Queue: "run:b", Max: 10, Concurrency: 2, Interval: time.Second})
		return requests.Load() - before
	}
	write(t, s, store.Write{Record: store.Record{ID: "elsewhere", Queue: "expiry"}})
	expect.Equal(t, "requests for empty queues", poll(), 1)
	for i := range 5 {
		write(t, s, store.Write{Record: store.Record{ID: fmt.Sprint(i), Queue: "run:b"}, After: time.Hour})
	}
	expect.Equal(t, "requests with a queue of sleeping runs", poll(), 2)

	_, err := p.client(t).Doc("subscriber/end").Delete(t.Context())
	expect.NoError(t, err)
	poll()
	expect.Equal(t, "requests once the end mark is restored", poll(), 2)
}
