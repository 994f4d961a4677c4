package cli

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/gcp"
	"github.com/subscriber/subscriber/gcp/cloudtasks"
	"github.com/subscriber/subscriber/gcp/firestore"
	"github.com/subscriber/subscriber/gcp/pubsub"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/postgres"
	"github.com/subscriber/subscriber/rabbitmq"
	"github.com/subscriber/subscriber/simplemq"
	"github.com/subscriber/subscriber/sqlite"
	"github.com/subscriber/subscriber/store"
)

// backEnds are those that a config names. None is connected until it is used.
type backEnds struct {
	store                            store.Store // nil if there is no state directory for the default one
	storeErr                         error
	requests, responses, deadLetters subscriber.Queue // nil if absent
	alarm                            *cloudtasks.Alarm
	options                          []subscriber.Option
}

func (in *invocation) open() (*backEnds, error) {
	c, b := in.config, new(backEnds)
	if b.store, b.storeErr = in.openStore(); b.storeErr == nil {
		in.closers = append(in.closers, b.store)
		b.options = append(b.options, subscriber.WithStore(b.store))
	}
	for _, role := range []struct {
		queue  *subscriber.Queue
		config subscriber.QueueConfig
	}{{&b.requests, c.Request}, {&b.responses, c.Response}, {&b.deadLetters, c.DeadLetter.QueueConfig}} {
		if !present(role.config) {
			continue
		}
		q, err := in.openQueue(b, role.config, role.queue == &b.responses)
		if err != nil {
			return nil, err
		}
		*role.queue, in.closers = q, append(in.closers, q)
		b.options = append(b.options, subscriber.WithCallRate(q, role.config.Rate))
	}
	b.options = append(b.options, subscriber.WithResponseQueue(b.responses), subscriber.WithDeadLetterQueue(b.deadLetters))
	if c.DeadLetter.Discard {
		b.options = append(b.options, subscriber.WithDiscard())
	}
	if present(c.Scheduler) {
		b.alarm = cloudtasks.NewAlarm(in.tasksConfig(c.Scheduler))
		in.closers = append(in.closers, b.alarm)
	}
	return b, nil
}

func (b *backEnds) letters() subscriber.DeadLetters {
	return subscriber.DeadLetters{Store: b.store, Requests: b.requests, Responses: b.responses}
}

func (in *invocation) openQueue(b *backEnds, c subscriber.QueueConfig, responses bool) (subscriber.Queue, error) {
	switch c.Type {
	case "sqlite":
		if b.storeErr != nil {
			return nil, b.storeErr
		}
		return b.store.(*sqlite.Store).Queue(c.Queue), nil
	case "rabbitmq":
		var opts []rabbitmq.Option
		if responses {
			opts = append(opts, rabbitmq.Responses())
		}
		if c.TLS != (subscriber.TLSConfig{}) {
			config, err := loadTLS(c.TLS)
			if err != nil {
				return nil, fmt.Errorf("tls of queue %q: %w", c.Queue, err)
			}
			opts = append(opts, rabbitmq.WithTLS(config))
		}
		return rabbitmq.New(c.URL, c.Queue, opts...), nil
	case "pubsub":
		config := pubsub.Config{Project: c.Project, Topic: c.Topic, Subscription: c.Subscription, Logger: in.masker.Logger(in.log)}
		if c.Push != nil {
			config.Push = new(in.pushAuth(c))
		}
		return pubsub.New(config), nil
	case "cloudtasks":
		return cloudtasks.New(in.tasksConfig(c)), nil
	}
	return simplemq.New(c.Queue, c.APIKey, simplemq.WithURL(in.apiURL(c))), nil
}

func (in *invocation) apiURL(c subscriber.QueueConfig) string {
	return strings.TrimRight(cmp.Or(c.APIURL, in.config.SimpleMQ.APIURL, simplemq.DefaultURL), "/")
}

func (in *invocation) pushAuth(c subscriber.QueueConfig) gcp.PushAuth {
	push := cmp.Or(c.Push, &subscriber.PushConfig{})
	return gcp.PushAuth{Audience: push.Audience, ServiceAccount: push.ServiceAccount, Token: in.config.HTTP.Token}
}

func (in *invocation) tasksConfig(c subscriber.QueueConfig) cloudtasks.Config {
	return cloudtasks.Config{Queue: c.Queue, URL: c.URL, Auth: in.pushAuth(c), Endpoint: c.Endpoint, Logger: in.masker.Logger(in.log)}
}

func loadTLS(c subscriber.TLSConfig) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.CAFile != "" {
		pem, err := os.ReadFile(c.CAFile)
		if err != nil {
			return nil, err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s has no PEM certificate", c.CAFile)
		}
	}
	if c.CertFile != "" {
		certificate, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}

func (in *invocation) openStore() (store.Store, error) {
	switch c := in.config.Store; c.Type {
	case "memory":
		return new(store.Memory), nil
	case "postgres":
		return postgres.New(c.URL), nil
	case "firestore":
		return firestore.New(c.Project, firestore.WithDatabase(c.Database), firestore.WithCollection(c.Collection)), nil
	}
	path, err := in.storePath()
	if err != nil {
		return nil, err
	}
	return sqlite.New(path), nil
}

// storePath names the default file for the request queue, or without one for the config file.
func (in *invocation) storePath() (string, error) {
	c := in.config
	if c.Store.Path != "" {
		return c.Store.Path, nil
	}
	name, identity := filepath.Base(cmp.Or(c.Request.Queue, c.Request.Subscription, c.Request.Topic)), in.identity(c.Request)
	if !present(c.Request) {
		path, err := filepath.Abs(in.configPath)
		if err != nil {
			return "", err
		}
		name, identity = strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)), path
	}
	safe := strings.ReplaceAll(url.QueryEscape(name), "%", "_")
	return statePath(fmt.Sprintf("%.64s-%.12s.db", safe, text.Digest(identity)))
}

// identity tells one queue from all others, and survives a change of credentials.
func (in *invocation) identity(c subscriber.QueueConfig) string {
	kind, place := cmp.Or(c.Type, "simplemq"), c.Project
	if kind == "simplemq" {
		place = in.apiURL(c)
	} else if u, err := url.Parse(c.URL); kind == "rabbitmq" && err == nil {
		place = u.Host + "/" + strings.TrimPrefix(u.Path, "/")
	}
	return text.Digest(kind, place, c.Queue, cmp.Or(c.Subscription, c.Topic))
}

func statePath(file string) (string, error) {
	if dirs := filepath.SplitList(os.Getenv("STATE_DIRECTORY")); len(dirs) > 0 {
		return filepath.Join(dirs[0], file), nil
	}
	base := os.Getenv("XDG_STATE_HOME")
	if base == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", errors.New("there is no directory for the store: set store.path, $STATE_DIRECTORY or $HOME")
		}
		base = filepath.Join(home, ".local", "state")
	}
	return filepath.Join(base, "simplemq-subscriber", file), nil
}
