// Package withsimplemq gives a slim.App the queue type simplemq, and with withsqlite the serve command.
package withsimplemq

import (
	"cmp"
	"net/http"
	"strings"
	"unicode"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/cli/internal/backend"
	"github.com/subscriber/subscriber/cli/slim"
	"github.com/subscriber/subscriber/internal/strict"
	"github.com/subscriber/subscriber/simplemq"
)

// BackEnd returns the value to pass to [slim.App.Main].
func BackEnd() slim.BackEnd {
	return slim.BackEnd{
		Queues: map[string]backend.QueueType{"simplemq": {Check: check, Place: apiURL, Open: open}},
		Server: server,
	}
}

func check(f *strict.Faults, q backend.Queue) {
	c := q.Config
	f.Check(c.At.Key("queue"), simplemq.CheckName(c.Queue))
	backend.CheckURL(f, c.At.Key("api_url"), c.APIURL, "http", "https")
	if strings.ContainsFunc(strings.TrimSpace(c.APIKey), unicode.IsControl) {
		f.Add(c.At.Key("api_key"), "contains a control character")
	}
}

func apiURL(q backend.Queue) string {
	return strings.TrimRight(cmp.Or(q.Config.APIURL, simplemq.DefaultURL), "/")
}

func open(q backend.Queue) (subscriber.Queue, error) {
	return simplemq.New(q.Config.Queue, q.Config.APIKey, simplemq.WithURL(apiURL(q))), nil
}

func server(s backend.Server) http.Handler {
	return &simplemq.Server{Store: s.Store, APIKey: s.APIKey, VisibilityTimeout: s.VisibilityTimeout, Expiry: s.Expiry, Log: s.Log}
}
