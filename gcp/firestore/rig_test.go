package firestore_test

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	gfirestore "cloud.google.com/go/firestore"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/subscriber/subscriber/gcp/firestore"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/store"
)

// A project is an empty project on the emulator.
type project struct {
	address, id string
	indexed     grpc.DialOption
}

// another returns a new project on the same emulator.
func (p project) another() project {
	p.id = "test-" + strings.ToLower(rand.Text()[:12])
	return p
}

func (p project) dial(t *testing.T, opts ...grpc.DialOption) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///"+p.address, slices.Concat(opts, []grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())})...)
	expect.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// over gives a client a ready connection, so that it looks for no credentials or endpoint.
func over(conn *grpc.ClientConn) []option.ClientOption {
	return []option.ClientOption{option.WithGRPCConn(conn), option.WithoutAuthentication()}
}

func (p project) client(t *testing.T) *gfirestore.Client {
	client, err := gfirestore.NewClient(t.Context(), p.id, over(p.dial(t))...)
	expect.NoError(t, err)
	return client
}

func (p project) open(t *testing.T, opts ...firestore.Option) *firestore.Store {
	return p.openWith(t, grpc.EmptyDialOption{}, opts...)
}

// openWith returns a store that reads its schema only once, unless an option says otherwise.
func (p project) openWith(t *testing.T, dial grpc.DialOption, opts ...firestore.Option) *firestore.Store {
	defaults := []firestore.Option{firestore.WithCheckInterval(time.Hour), firestore.WithClientOptions(over(p.dial(t, p.indexed, dial))...)}
	s := firestore.New(p.id, append(defaults, opts...)...)
	t.Cleanup(func() { s.Close() })
	return s
}

// onCommit puts a function in the place of each commit, which send makes.
func onCommit(instead func(ctx context.Context, send func() error) error) grpc.DialOption {
	return grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		send := func() error { return next(ctx, method, req, reply, cc, opts...) }
		if strings.HasSuffix(method, "/Commit") {
			return instead(ctx, send)
		}
		return send()
	})
}

// onRead shows a function each request to read, which fails if it returns an error.
func onRead(inspect func(request any) error) grpc.DialOption {
	return grpc.WithChainStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		stream, err := next(ctx, desc, cc, method, opts...)
		return inspectedStream{stream, inspect}, err
	})
}

type inspectedStream struct {
	grpc.ClientStream
	inspect func(request any) error
}

func (s inspectedStream) SendMsg(request any) error {
	if err := s.inspect(request); err != nil {
		return err
	}
	return s.ClientStream.SendMsg(request)
}

func write(t *testing.T, s store.Store, writes ...store.Write) {
	t.Helper()
	expect.NoError(t, errors.Join(s.Write(t.Context(), writes...)...))
}

func at(op store.Op, id string, version int64) store.Write {
	return store.Write{Op: op, Record: store.Record{ID: id, Version: version}}
}

func get(t *testing.T, s store.Store, id string) store.Record {
	t.Helper()
	r, err := storeio.Lookup(t.Context(), s, id)
	expect.NoError(t, err)
	return r
}

func claim(t *testing.T, s store.Store, prefix string, asks ...store.Ask) store.Claimed {
	t.Helper()
	claimed, err := s.Claim(t.Context(), store.Claim{Holder: rand.Text(), Lease: time.Hour, Prefix: prefix, Asks: asks})
	expect.NoError(t, err)
	return claimed
}

func idsOf(records []store.Record) (ids []string) {
	for _, r := range records {
		ids = append(ids, r.ID)
	}
	return ids
}
