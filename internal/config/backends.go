package config

import (
	"cmp"
	"path"
	"time"

	"github.com/subscriber/subscriber/internal/strict"
)

// A Queue names a queue of messages. Which fields apply depends on Type. The zero value is no queue.
type Queue struct {
	At              strict.Path
	Type            string        `json:"type"`
	Queue           string        `json:"queue"`
	Rate            Rate          `json:"rate"`
	PollingInterval time.Duration `json:"polling_interval"`

	APIKey string `json:"api_key"`
	APIURL string `json:"api_url"`

	URL             string   `json:"url"`
	TLS             TLS      `json:"tls"`
	Exchange        string   `json:"exchange"`
	ExchangeType    string   `json:"exchange_type"`
	ExchangePassive bool     `json:"exchange_passive"`
	RoutingKey      []string `json:"routing_key" strict:"or-one"`
	Prefetch        int      `json:"prefetch"`
	ReplyTo         bool     `json:"reply_to"`

	Project      string `json:"project"`
	Topic        string `json:"topic"`
	Subscription string `json:"subscription"`
	Push         *Push  `json:"push"`
	Endpoint     string `json:"endpoint"`
}

// Present reports whether a queue is named, or on RabbitMQ a route that needs none.
func (q Queue) Present() bool {
	return q.Name() != "" || q.ReplyTo || q.Exchange != "" || len(q.RoutingKey) > 0
}

// Kind returns Type, or the default.
func (q Queue) Kind() string { return cmp.Or(q.Type, "simplemq") }

// Name returns the queue's name as the config gives it.
func (q Queue) Name() string { return cmp.Or(q.Queue, q.Subscription, q.Topic) }

// Is reports whether name is the queue's, in full or as the end of a cloud resource's.
func (q Queue) Is(name string) bool {
	inCloud := q.Type == "pubsub" || q.Type == "cloudtasks"
	return name == q.Name() || inCloud && name == path.Base(q.Name())
}

// Pushed reports whether the queue's messages arrive as HTTP requests.
func (q Queue) Pushed() bool { return q.Type == "cloudtasks" || q.Push != nil }

// InStore reports whether the queue lives in the store.
func (q Queue) InStore() bool { return q.Type == "sqlite" || q.Type == "postgres" }

// TLS names PEM files.
type TLS struct {
	CAFile   string `json:"ca_file"`
	CertFile string `json:"cert_file"`
	KeyFile  string `json:"key_file"`
}

// Push says whose OIDC token a push must carry.
type Push struct {
	Audience       string `json:"audience"`
	ServiceAccount string `json:"service_account"`
}

// DeadLetter is a queue that also gets the dead letters, or the choice to keep none.
type DeadLetter struct {
	Target
	Discard bool `json:"discard"`
}

// Target is Queue under a name that does not hide the field Queue when it is embedded.
type Target = Queue

// A Store names a store. Which fields apply depends on Type.
type Store struct {
	Type       string `json:"type"`
	Path       string `json:"path"`
	URL        string `json:"url"`
	Project    string `json:"project"`
	Database   string `json:"database"`
	Collection string `json:"collection"`
}

// Kind returns Type, or the default.
func (s Store) Kind() string { return cmp.Or(s.Type, "sqlite") }

// IsDefault reports whether the store is a file whose place the config leaves open.
func (s Store) IsDefault() bool { return s.Kind() == "sqlite" && s.Path == "" }

// SimpleMQ has the defaults of SimpleMQ queues.
type SimpleMQ struct {
	APIURL string `json:"api_url"`
}

// HTTP is the daemon's HTTP server.
type HTTP struct {
	Listen string `json:"listen"`
	Token  string `json:"token"`
}

// A Webhook puts signed HTTP requests on a request queue.
type Webhook struct {
	At     strict.Path
	Name   string `json:"name"`
	Type   string `json:"type"`
	Secret string `json:"secret"`
	Queue  string `json:"queue"`
}
