package rabbitmq

import (
	"errors"
	"net/url"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// parseURL quotes no part of the URL in its error, since the password may be
// anywhere in a malformed one.
func parseURL(address string) (amqp.URI, error) {
	uri, err := amqp.ParseURI(address)
	parts, _ := url.Parse(address) // fails only if ParseURI has
	if err != nil || strings.Contains(parts.Opaque+parts.EscapedPath()+parts.RawQuery+parts.Fragment, "@") {
		return uri, errors.New("the URL is not amqp[s]://USER:PASSWORD@HOST:PORT/VHOST, with special characters percent-encoded")
	}
	return uri, nil
}

// dialConfig checks the queue's settings, and returns those of a new connection.
func (q *Queue) dialConfig() (amqp.Config, error) {
	config := amqp.Config{
		FrameSize:       amqp.FrameSizeUnlimited,
		Properties:      amqp.NewConnectionProperties(),
		TLSClientConfig: q.tls.Clone(), // the library writes to it
	}
	config.Properties.SetClientConnectionName("subscriber " + q.name)
	uri, err := parseURL(q.url)
	if err != nil {
		return config, err
	}
	if q.tls != nil && uri.Scheme != "amqps" {
		return config, errors.New("TLS settings need an amqps:// URL")
	}
	if uri.AuthMechanism == nil {
		uri.AuthMechanism = []string{"PLAIN"}
	}
	for _, name := range uri.AuthMechanism {
		for _, auth := range []amqp.Authentication{uri.PlainAuth(), uri.AMQPlainAuth(), &amqp.ExternalAuth{}} {
			if strings.EqualFold(name, auth.Mechanism()) {
				config.SASL = append(config.SASL, login{auth, config.Properties})
			}
		}
	}
	if config.SASL == nil {
		return config, errors.New("the URL's auth_mechanism is not plain, amqplain or external")
	}
	return config, q.checkOptions()
}

// A login asks the broker to say so when it refuses the credentials. Otherwise
// it only hangs up, as it does when it restarts. The library overwrites the
// client's capabilities just before it calls Response, so they are added there.
type login struct {
	amqp.Authentication
	properties amqp.Table
}

func (l login) Response() string {
	if capabilities, ok := l.properties["capabilities"].(amqp.Table); ok {
		capabilities["authentication_failure_close"] = true
	}
	return l.Authentication.Response()
}
