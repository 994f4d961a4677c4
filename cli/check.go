package cli

import (
	"cmp"
	"maps"
	"net"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/gcp/cloudtasks"
	"github.com/subscriber/subscriber/internal/strict"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/simplemq"
)

// The keys of each type of back end. A trailing "!" marks a required one.
var (
	queueTypes = map[string][]string{
		"simplemq":   {"queue!", "api_key!", "api_url", "rate", "polling_interval"},
		"sqlite":     {"queue!", "rate", "polling_interval"},
		"rabbitmq":   {"queue!", "url!", "tls", "rate", "polling_interval"},
		"pubsub":     {"project", "topic", "subscription", "push", "rate", "polling_interval"},
		"cloudtasks": {"queue!", "url!", "push", "endpoint", "rate", "polling_interval"},
	}
	storeTypes = map[string][]string{
		"sqlite":    {"path"},
		"postgres":  {"url!"},
		"firestore": {"project!", "database", "collection"},
		"memory":    {},
	}
)

func present(c subscriber.QueueConfig) bool { return c.Queue+c.Topic+c.Subscription != "" }

func pushed(c subscriber.QueueConfig) bool { return c.Type == "cloudtasks" || c.Push != nil }

// checkKeys reports an unknown type, a key of another type, and a missing key that was not omitted.
func checkKeys(f *strict.Faults, at, kind string, types map[string][]string, config reflect.Value, omit []string) {
	keys, known := types[kind]
	if !known {
		names := slices.Sorted(maps.Keys(types))
		f.Add(at+".type", "%q is not one of %s%s", kind, strings.Join(names, ", "), text.Suggest(kind, names))
		return
	}
	for field, value := range config.Fields() {
		switch key := field.Tag.Get("json"); {
		case slices.Contains(keys, key+"!"):
			f.Require(at+"."+key, !value.IsZero() || slices.Contains(omit, at+"."+key))
		case key != "type" && !value.IsZero() && !slices.Contains(keys, key):
			f.Add(at+"."+key, "does not apply to type %q", kind)
		}
	}
}

func (in *invocation) checkBackEnds(f *strict.Faults, omit []string) {
	c := in.config
	checkURL(f, "simplemq.api_url", c.SimpleMQ.APIURL, "http", "https")
	checkKeys(f, "store", cmp.Or(c.Store.Type, "sqlite"), storeTypes, reflect.ValueOf(c.Store), omit)
	if c.Store.Type == "memory" && present(c.Request) {
		f.Add("store.type", "memory would lose what a durable queue hands over; use sqlite")
	}
	if c.Scheduler != (subscriber.QueueConfig{}) {
		if c.Scheduler.Type = cmp.Or(c.Scheduler.Type, "cloudtasks"); c.Scheduler.Type != "cloudtasks" {
			f.Add("scheduler.type", "must be cloudtasks")
		}
	}
	if c.DeadLetter.Discard && present(c.DeadLetter.QueueConfig) {
		f.Add("dead_letter.discard", "contradicts dead_letter.queue")
	}
	for i, q := range []subscriber.QueueConfig{c.Request, c.Response, c.DeadLetter.QueueConfig, c.Scheduler} {
		at := [...]string{"request", "response", "dead_letter", "scheduler"}[i]
		if !present(q) && q.Type+q.APIKey+q.URL == "" {
			continue
		}
		checkKeys(f, at, cmp.Or(q.Type, "simplemq"), queueTypes, reflect.ValueOf(q), omit)
		in.checkQueue(f, at, q)
		if (at == "response" || at == "dead_letter") && present(q) && in.identity(q) == in.identity(c.Request) {
			f.Add(at+".queue", "is the request queue, so its messages would be handled without end")
		}
	}
	if c.HTTP.Listen != "" {
		_, port, err := net.SplitHostPort(c.HTTP.Listen)
		if _, notNumber := strconv.ParseUint(port, 10, 16); err != nil || notNumber != nil {
			f.Add("http.listen", `%q is not an address such as "127.0.0.1:8080"`, c.HTTP.Listen)
		}
	}
	if strings.ContainsFunc(c.HTTP.Token, unicode.IsSpace) {
		f.Add("http.token", "contains white space, which no request could send")
	}
}

func (in *invocation) checkQueue(f *strict.Faults, at string, q subscriber.QueueConfig) {
	if len(q.Queue) > 255 || strings.ContainsFunc(q.Queue, unicode.IsControl) {
		f.Add(at+".queue", "must be at most 255 bytes, without control characters")
	}
	switch q.Type {
	case "", "simplemq":
		f.Check(at+".queue", simplemq.CheckName(q.Queue))
		checkURL(f, at+".api_url", q.APIURL, "http", "https")
		if strings.ContainsFunc(strings.TrimSpace(q.APIKey), unicode.IsControl) {
			f.Add(at+".api_key", "contains a control character")
		}
	case "sqlite":
		if kind := cmp.Or(in.config.Store.Type, "sqlite"); kind != "sqlite" {
			f.Add(at+".type", "a sqlite queue lives in the store's file, but store.type is %q", kind)
		}
	case "rabbitmq":
		checkURL(f, at+".url", q.URL, "amqp", "amqps")
		if (q.TLS.CertFile == "") != (q.TLS.KeyFile == "") {
			f.Add(at+".tls", "cert_file and key_file go together")
		}
		if q.TLS != (subscriber.TLSConfig{}) && !strings.HasPrefix(q.URL, "amqps:") {
			f.Add(at+".tls", "needs an amqps:// url")
		}
	case "pubsub":
		f.Require(at+".topic", q.Topic != "" || at == "request" && q.Subscription != "")
		short := func(name string) bool { return name != "" && !strings.HasPrefix(name, "projects/") }
		f.Require(at+".project", q.Project != "" || !short(q.Topic) && !short(q.Subscription))
		if r := in.config.Request; at != "request" && r.Type == q.Type && r.Project == q.Project && r.Topic == q.Topic {
			f.Add(at+".topic", "is the request topic, so its messages would be handled without end")
		}
		if q.Push != nil && q.Push.ServiceAccount != "" {
			f.Require(at+".push.audience", q.Push.Audience != "")
		}
	case "cloudtasks":
		checkURL(f, at+".url", q.URL, "http", "https")
		f.Check(at+".queue", cloudtasks.CheckName(q.Queue))
		if path := map[string]string{"request": pushPath, "scheduler": wakePath}[at]; !strings.HasSuffix(q.URL, path) {
			f.Add(at+".url", "must be this program's own URL followed by %s", path)
		}
	}
	if auth := in.pushAuth(q); pushed(q) && auth.ServiceAccount == "" && auth.Token == "" && in.config.HTTP != (subscriber.HTTPConfig{}) {
		f.Add(at+".push.service_account", "is required unless there is an http.token, since a push must prove who sent it")
	}
}

func checkURL(f *strict.Faults, at, value string, schemes ...string) {
	if u, err := url.Parse(value); value != "" && (err != nil || u.Host == "" || !slices.Contains(schemes, u.Scheme)) {
		f.Add(at, "must be a URL that begins with %s://", strings.Join(schemes, ":// or "))
	}
}
