//go:build ignore

// Crash is a worker of release ee94b0a that dies half-way through creating the
// children of the run "fanning-out". It never gets to answer "unanswered".
package main

import (
	"context"
	"log"
	"os"
	"slices"
	"strings"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/cli"
	"github.com/subscriber/subscriber/gcp/firestore"
	"github.com/subscriber/subscriber/postgres"
	"github.com/subscriber/subscriber/recipe"
	"github.com/subscriber/subscriber/sqlite"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

type dying struct{ store.Store }

func (s dying) Write(ctx context.Context, writes []store.Write) ([]error, error) {
	last := slices.IndexFunc(writes, func(w store.Write) bool { return strings.HasSuffix(w.ID, "fanning-out/spawn/2") })
	if last < 0 {
		return s.Store.Write(ctx, writes)
	}
	if _, err := s.Store.Write(ctx, writes[:last+1]); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
	return nil, nil
}

// silent is a response queue that never takes a message.
type silent struct{ subscriber.Queue }

func (silent) Send(ctx context.Context, _ subscriber.Message) error {
	<-ctx.Done()
	return ctx.Err()
}

func main() {
	ctx := context.Background()
	config, err := cli.Load(ctx, os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	var s store.Store = sqlite.New(config.Store.Path)
	switch config.Store.Type {
	case "postgres":
		s = postgres.New(config.Store.URL)
	case "firestore":
		s = firestore.New(config.Store.Project)
	}
	engine := recipe.NewEngine(dying{s}, subscriber.WithResponseQueue(silent{subscribertest.NewQueue("responses")}))
	engine.Configure(config)
	log.Fatal(engine.Run(ctx))
}
