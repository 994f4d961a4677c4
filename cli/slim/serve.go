package slim

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/subscriber/subscriber/cli/internal/backend"
	"github.com/subscriber/subscriber/internal/config"
	"github.com/subscriber/subscriber/internal/httpserver"
)

func (in *invocation) serve(ctx context.Context) (err error) {
	f := in.flags
	openStore := in.linked.Stores["sqlite"]
	switch {
	case openStore == nil || in.linked.Server == nil:
		return errors.New("this program is built without serve; pass withsimplemq.BackEnd() and withsqlite.BackEnd() to its Main")
	case f.apiKey == "":
		return usagef("serve needs --api-key")
	case f.visibilityTimeout < 5*time.Second || f.visibilityTimeout > 900*time.Second:
		return usagef("--visibility-timeout must be from 5s to 15m, as on SimpleMQ")
	case f.expiry < time.Minute || f.expiry > 14*24*time.Hour:
		return usagef("--expiry must be from 1m to 14d, as on SimpleMQ")
	}
	path := f.db
	if path == "" {
		path, err = statePath("serve.db")
		if err != nil {
			return err
		}
	}
	db := openStore(config.Store{Path: path})
	in.closers = append(in.closers, db)
	if _, err := db.Get(ctx); err != nil { // a file that cannot be used shows now, and not at the first send
		return err
	}
	in.log.Info("using the embedded store", "path", path)
	settings := backend.Server{Store: db, APIKey: f.apiKey, VisibilityTimeout: f.visibilityTimeout, Expiry: f.expiry, Log: in.log}
	server, err := in.listen(f.listen, in.linked.Server(settings))
	if err != nil {
		return err
	}
	in.closers = append(in.closers, server)
	<-ctx.Done()
	return nil
}

func (in *invocation) listen(address string, h http.Handler) (*httpserver.Server, error) {
	server, err := httpserver.Listen(address, h, in.maskedLog())
	if err == nil {
		in.log.Info("listening", "address", server.Addr().String())
	}
	return server, err
}
