// Package withrabbitmq gives a slim.App the queue type rabbitmq.
package withrabbitmq

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/cli/internal/backend"
	"github.com/subscriber/subscriber/cli/slim"
	"github.com/subscriber/subscriber/internal/config"
	"github.com/subscriber/subscriber/internal/strict"
	"github.com/subscriber/subscriber/rabbitmq"
)

// BackEnd returns the value to pass to [slim.App.Main].
func BackEnd() slim.BackEnd {
	return slim.BackEnd{Queues: map[string]backend.QueueType{"rabbitmq": {Check: check, Place: place, Open: open}}}
}

// keysOf has the keys that only some roles take.
var keysOf = map[backend.Role][]string{
	backend.Request:  {"exchange", "exchange_type", "exchange_passive", "routing_key", "prefetch"},
	backend.Response: {"exchange", "routing_key", "reply_to"},
}

func check(f *strict.Faults, q backend.Queue) {
	c := q.Config
	backend.CheckURL(f, c.At.Key("url"), c.URL, "amqp", "amqps")
	if (c.TLS.CertFile == "") != (c.TLS.KeyFile == "") {
		f.Add(c.At.Key("tls"), "cert_file and key_file go together")
	}
	if c.TLS != (config.TLS{}) && !strings.HasPrefix(c.URL, "amqps:") {
		f.Add(c.At.Key("tls"), "needs an amqps:// url")
	}
	for _, key := range config.GivenKeys(c) {
		special := slices.Contains(keysOf[backend.Request], key) || slices.Contains(keysOf[backend.Response], key)
		if special && !slices.Contains(keysOf[q.Role], key) {
			f.Add(c.At.Key(key), "does not apply to a %s queue", q.Role)
		}
	}
	if q.Role == backend.Response {
		checkResponses(f, c)
	} else {
		checkBinding(f, c)
	}
	if f.Err() == nil { // Validate could repeat a fault that was reported above
		unconnected := rabbitmq.New(c.URL, c.Queue, options(q)...)
		f.Check(string(c.At), errors.Join(unconnected.Validate(), unconnected.Close()))
	}
}

func checkResponses(f *strict.Faults, c config.Queue) {
	if len(c.RoutingKey) > 1 {
		f.Add(c.At.Key("routing_key"), "must be one key")
	}
	if c.ReplyTo && c.Queue != "" {
		f.Add(c.At.Key("reply_to"), "cannot go with queue; leave it out, since a request's reply_to is always used")
	}
	if !c.Present() {
		f.Add(c.At.Key("queue"), "is required, unless there is reply_to: true, exchange or routing_key")
	}
}

func checkBinding(f *strict.Faults, c config.Queue) {
	f.Require(c.At.Key("queue"), c.Queue != "")
	if c.Exchange == "" && (c.ExchangeType != "" || c.ExchangePassive || len(c.RoutingKey) > 0) {
		f.Add(c.At.Key("exchange"), "is required with exchange_type, exchange_passive or routing_key")
	}
	if c.Prefetch < 0 {
		f.Add(c.At.Key("prefetch"), "cannot be negative")
	}
}

func place(q backend.Queue) string {
	u, err := url.Parse(q.Config.URL)
	if err != nil {
		return ""
	}
	return u.Host + "/" + strings.TrimPrefix(u.Path, "/")
}

func options(q backend.Queue) (opts []rabbitmq.Option) {
	c := q.Config
	if q.Role == backend.Response {
		opts = append(opts, rabbitmq.Responses())
		if key := strings.Join(c.RoutingKey, ""); c.Exchange != "" || key != "" {
			opts = append(opts, rabbitmq.WithRoute(c.Exchange, key))
		}
		return opts
	}
	if c.Exchange != "" {
		opts = append(opts, rabbitmq.WithBinding(rabbitmq.Binding{Exchange: c.Exchange, Type: c.ExchangeType, RoutingKeys: c.RoutingKey, Passive: c.ExchangePassive}))
	}
	if c.Prefetch > 0 {
		opts = append(opts, rabbitmq.WithPrefetch(c.Prefetch))
	}
	return opts
}

func open(q backend.Queue) (subscriber.Queue, error) {
	c, opts := q.Config, options(q)
	if c.TLS != (config.TLS{}) {
		settings, err := loadTLS(c.TLS)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.At.Key("tls"), err)
		}
		opts = append(opts, rabbitmq.WithTLS(settings))
	}
	return rabbitmq.New(c.URL, c.Queue, opts...), nil
}

func loadTLS(c config.TLS) (*tls.Config, error) {
	settings := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.CAFile != "" {
		pem, err := os.ReadFile(c.CAFile)
		if err != nil {
			return nil, err
		}
		settings.RootCAs = x509.NewCertPool()
		if !settings.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s has no PEM certificate", c.CAFile)
		}
	}
	if c.CertFile != "" {
		certificate, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
		if err != nil {
			return nil, err
		}
		settings.Certificates = []tls.Certificate{certificate}
	}
	return settings, nil
}
