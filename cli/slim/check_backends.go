package slim

import (
	"cmp"
	"maps"
	"net"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/subscriber/subscriber/cli/internal/backend"
	"github.com/subscriber/subscriber/internal/config"
	"github.com/subscriber/subscriber/internal/strict"
	"github.com/subscriber/subscriber/internal/text"
)

// A backEndType has the keys of a type of queue or store, and the package that offers it.
type backEndType struct {
	pkg                string
	required, optional []string
}

var (
	queueTypes = map[string]backEndType{
		"simplemq":   {"withsimplemq", []string{"queue", "api_key"}, []string{"api_url"}},
		"sqlite":     {"withsqlite", []string{"queue"}, nil},
		"postgres":   {"withpostgres", []string{"queue"}, nil},
		"rabbitmq":   {"withrabbitmq", []string{"url"}, []string{"queue", "tls", "exchange", "exchange_type", "exchange_passive", "routing_key", "prefetch", "reply_to"}},
		"pubsub":     {"withgoogle", nil, []string{"project", "topic", "subscription", "push"}},
		"cloudtasks": {"withgoogle", []string{"queue", "url"}, []string{"push", "endpoint"}},
	}
	storeTypes = map[string]backEndType{
		"sqlite":    {"withsqlite", nil, []string{"path"}},
		"postgres":  {"withpostgres", []string{"url"}, nil},
		"firestore": {"withgoogle", []string{"project"}, []string{"database", "collection"}},
		"memory":    {},
	}
	keysOfAnyType = []string{"type", "rate", "polling_interval"}
)

// checkKeys reports a type that is unknown or not linked, a key of another type, and a missing key.
func checkKeys(f *strict.Faults, at strict.Path, object any, kind string, types map[string]backEndType, linked bool) {
	t, known := types[kind]
	if !known {
		names := slices.Sorted(maps.Keys(types))
		f.Add(at.Key("type"), "%q is not one of %s%s", kind, strings.Join(names, ", "), text.Suggest(kind, names))
		return
	}
	if !linked && t.pkg != "" {
		f.Add(at.Key("type"), "this program is built without %s; pass %s.BackEnd() to its Main", kind, t.pkg)
		return
	}
	given := config.GivenKeys(object)
	for _, key := range t.required {
		f.Require(at.Key(key), slices.Contains(given, key))
	}
	for _, key := range given {
		if !slices.Contains(slices.Concat(t.required, t.optional, keysOfAnyType), key) {
			f.Add(at.Key(key), "does not apply to type %q", kind)
		}
	}
}

// queues returns the queues that the config gives, in the order of their roles.
func (c *loaded) queues() (all []backend.Queue) {
	add := func(role backend.Role, q config.Queue) {
		// An object that has only default values names no queue, unless it is an item of a list.
		inList := role == backend.Request && len(c.Requests) > 1
		if !q.Present() && q.Type+q.APIKey+q.URL == "" && !inList {
			return
		}
		if role == backend.Scheduler {
			q.Type = cmp.Or(q.Type, "cloudtasks")
		}
		if q.Kind() == "simplemq" {
			q.APIURL = cmp.Or(q.APIURL, c.SimpleMQ.APIURL)
		}
		all = append(all, backend.Queue{Config: q, Role: role, Token: c.HTTP.Token})
	}
	for _, q := range c.Requests {
		add(backend.Request, q)
	}
	add(backend.Response, c.Response)
	add(backend.DeadLetter, c.DeadLetter.Target)
	add(backend.Scheduler, c.Scheduler)
	return all
}

// identity tells one queue from all others, and survives a change of credentials.
func (in *invocation) identity(q backend.Queue) string {
	c, place := q.Config, ""
	if placeOf := in.linked.Queues[c.Kind()].Place; placeOf != nil {
		place = placeOf(q)
	}
	return text.Digest(c.Kind(), place, c.Queue, cmp.Or(c.Subscription, c.Topic))
}

func (in *invocation) checkBackEnds(f *strict.Faults, c *loaded) {
	backend.CheckURL(f, "simplemq.api_url", c.SimpleMQ.APIURL, "http", "https")
	checkKeys(f, "store", c.Store, c.Store.Kind(), storeTypes, in.linked.Stores[c.Store.Kind()] != nil)
	if c.Store.Type == "memory" && c.Request.Present() {
		f.Add("store.type", "memory would lose what a durable queue hands over; use sqlite")
	}
	if c.DeadLetter.Discard && c.DeadLetter.Present() {
		f.Add("dead_letter.discard", "contradicts dead_letter.queue")
	}
	var requests []backend.Queue
	for _, q := range c.queues() {
		if f.Has("rabbitmq") { // the fault in the shared settings already explains what these queues lack
			break
		}
		in.checkQueue(f, c, q)
		for _, earlier := range requests {
			in.checkApart(f, earlier, q)
		}
		if q.Role == backend.Request {
			requests = append(requests, q)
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

func (in *invocation) checkQueue(f *strict.Faults, c *loaded, named backend.Queue) {
	q := named.Config
	if named.Role == backend.Scheduler && q.Type != "cloudtasks" {
		f.Add("scheduler.type", "must be cloudtasks")
		return
	}
	queueType, linked := in.linked.Queues[q.Kind()]
	checkKeys(f, q.At, q, q.Kind(), queueTypes, linked)
	if len(q.Queue) > 255 || strings.ContainsFunc(q.Queue, unicode.IsControl) {
		f.Add(q.At.Key("queue"), "must be at most 255 bytes, without control characters")
	}
	if queueType.Check != nil {
		queueType.Check(f, named)
	}
	if q.InStore() && q.Type != c.Store.Kind() {
		f.Add(q.At.Key("type"), "a %s queue lives in the store, but store.type is %q", q.Type, c.Store.Kind())
	}
	if paths := c.pushPaths(named); q.Type == "cloudtasks" && paths != nil {
		if !slices.ContainsFunc(paths, func(p string) bool { return strings.HasSuffix(q.URL, p) }) {
			f.Add(q.At.Key("url"), "must be this program's own URL followed by %s", paths[0])
		}
	}
	unproven := c.HTTP.Token == "" && (q.Push == nil || q.Push.ServiceAccount == "")
	if q.Pushed() && unproven && c.HTTP != (config.HTTP{}) {
		f.Add(q.At.Key("push.service_account"), "is required unless there is an http.token, since a push must prove who sent it")
	}
}

// pushPaths returns where the daemon takes a queue's pushes. Only the first pushed request queue has /push.
func (c *loaded) pushPaths(q backend.Queue) []string {
	switch {
	case q.Role == backend.Scheduler:
		return []string{wakePath}
	case q.Role != backend.Request || !q.Config.Pushed():
		return nil
	}
	own := pushPath + "/" + path.Base(q.Config.Name())
	if first := c.Requests[slices.IndexFunc(c.Requests, config.Queue.Pushed)]; first.At == q.Config.At {
		return []string{pushPath, own}
	}
	return []string{own}
}

// checkApart refuses a queue that would be mistaken for a request queue, or would feed it.
func (in *invocation) checkApart(f *strict.Faults, request, other backend.Queue) {
	r, q := request.Config, other.Config
	switch {
	case !q.Present() || other.Role == backend.Scheduler:
	case other.Role == backend.Request:
		if r.Is(q.Name()) || q.Is(r.Name()) || r.Pushed() && q.Pushed() && path.Base(r.Name()) == path.Base(q.Name()) {
			f.Add(q.At.Key("queue"), "%q is also the name of %s, so from, --queue and dead letters could not tell them apart", q.Name(), r.At)
		}
	case q.Type == "pubsub" && r.Type == q.Type && r.Project == q.Project && r.Topic == q.Topic:
		f.Add(q.At.Key("topic"), "is the request topic, so its messages would be handled without end")
	case in.identity(request) == in.identity(other):
		f.Add(q.At.Key("queue"), "is the request queue, so its messages would be handled without end")
	}
}
