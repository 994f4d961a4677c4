package jsonnet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/miekg/dns"
)

// lookupBindings reads HTTPS or SVCB records (RFC 9460), for which package net has no lookup.
func lookupBindings(ctx context.Context, resolver *net.Resolver, host string, recordType uint16) ([]any, error) {
	query := new(dns.Msg).SetQuestion(dns.Fqdn(host), recordType)
	failure := errors.New("no name server is configured")
	servers := nameServers(ctx)
	for _, server := range servers {
		reply, err := exchange(ctx, resolver, server, query, queryTimeout/time.Duration(len(servers)))
		switch {
		case err != nil:
			failure = err
		case reply.Rcode == dns.RcodeSuccess:
			return bindings(reply.Answer), nil
		case reply.Rcode == dns.RcodeNameError:
			return nil, fmt.Errorf("lookup %s: no such host", host)
		default:
			failure = fmt.Errorf("%s answered %s", server, dns.RcodeToString[reply.Rcode])
		}
	}
	return nil, fmt.Errorf("lookup %s: %w", host, failure)
}

// nameServers lists the system's name servers. Package net knows them on every platform, but
// shows them only to a Dial function. Nothing is sent.
func nameServers(ctx context.Context) []string {
	var servers []string
	probe := net.Resolver{PreferGo: true, Dial: func(_ context.Context, _, address string) (net.Conn, error) {
		if !slices.Contains(servers, address) {
			servers = append(servers, address)
		}
		return nil, errors.ErrUnsupported
	}}
	_, _ = probe.LookupTXT(ctx, "invalid.")
	return servers
}

// exchange uses TCP, on which an answer is neither lost nor truncated. It dials as the resolver does.
func exchange(ctx context.Context, resolver *net.Resolver, server string, query *dns.Msg, timeout time.Duration) (*dns.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	dial := resolver.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	conn, err := dial(ctx, "tcp", server)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() }) // the client heeds a deadline, but not a cancellation
	client := dns.Client{Timeout: timeout}
	reply, _, err := client.ExchangeWithConnContext(ctx, query, &dns.Conn{Conn: conn})
	return reply, err
}

func bindings(answers []dns.RR) []any {
	var records []any
	for _, answer := range answers {
		switch record := answer.(type) {
		case *dns.HTTPS:
			records = append(records, binding(&record.SVCB))
		case *dns.SVCB:
			records = append(records, binding(record))
		}
	}
	return records
}

func binding(record *dns.SVCB) map[string]any {
	params := map[string]any{}
	for _, value := range record.Value {
		switch param := value.(type) {
		case *dns.SVCBAlpn:
			params["alpn"] = array(param.Alpn)
		case *dns.SVCBPort:
			params["port"] = int(param.Port)
		case *dns.SVCBIPv4Hint:
			params["ipv4hint"] = arrayOf(param.Hint, net.IP.String)
		case *dns.SVCBIPv6Hint:
			params["ipv6hint"] = arrayOf(param.Hint, net.IP.String)
		}
	}
	return map[string]any{"priority": int(record.Priority), "target": unrooted(record.Target), "params": params}
}
