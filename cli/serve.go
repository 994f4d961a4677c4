package cli

import (
	"context"
	"time"

	"github.com/subscriber/subscriber/simplemq"
	"github.com/subscriber/subscriber/sqlite"
)

func (in *invocation) serve(ctx context.Context) (err error) {
	switch {
	case in.apiKey == "":
		return usagef("serve needs --api-key")
	case in.visibilityTimeout < 5*time.Second || in.visibilityTimeout > 900*time.Second:
		return usagef("--visibility-timeout must be from 5s to 15m, as on SimpleMQ")
	case in.expiry < time.Minute || in.expiry > 14*24*time.Hour:
		return usagef("--expiry must be from 1m to 336h, as on SimpleMQ")
	case in.db == "":
		if in.db, err = statePath("serve.db"); err != nil {
			return err
		}
	}
	db := sqlite.New(in.db)
	in.closers = append(in.closers, db)
	if _, err := db.Get(ctx); err != nil { // a file that cannot be used shows now, and not at the first send
		return err
	}
	in.log.Info("using the embedded store", "path", in.db)
	server, err := in.listenAndServe(in.listen, &simplemq.Server{Store: db, APIKey: in.apiKey, VisibilityTimeout: in.visibilityTimeout, Expiry: in.expiry, Log: in.log})
	if err != nil {
		return err
	}
	in.closers = append(in.closers, server)
	<-ctx.Done()
	return nil
}
