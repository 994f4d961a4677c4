package jsonnet

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

// lookupBindings reads HTTPS or SVCB records (RFC 9460), for which package net has no lookup.
func lookupBindings(ctx context.Context, resolver *net.Resolver, host string, kind dnsmessage.Type) ([]any, error) {
	name, err := dnsmessage.NewName(unrooted(host) + ".")
	if err != nil {
		return nil, fmt.Errorf("lookup %s: %w", host, err)
	}
	query := dnsmessage.Message{
		Header:    dnsmessage.Header{RecursionDesired: true},
		Questions: []dnsmessage.Question{{Name: name, Type: kind, Class: dnsmessage.ClassINET}},
	}
	packed, err := query.Pack()
	if err != nil {
		return nil, fmt.Errorf("lookup %s: %w", host, err)
	}

	failure := errors.New("no name server is configured")
	servers := nameServers(ctx)
	for _, server := range servers {
		reply, err := exchange(ctx, resolver, server, packed, queryTimeout/time.Duration(len(servers)))
		switch {
		case err != nil:
			failure = err
		case reply.RCode == dnsmessage.RCodeSuccess:
			return bindings(reply.Answers), nil
		case reply.RCode == dnsmessage.RCodeNameError:
			return nil, fmt.Errorf("lookup %s: no such host", host)
		default:
			failure = fmt.Errorf("%s answered %s", server, reply.RCode)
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

// exchange uses TCP, on which an answer is neither lost nor truncated.
func exchange(ctx context.Context, resolver *net.Resolver, server string, query []byte, timeout time.Duration) (*dnsmessage.Message, error) {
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
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()

	if _, err := conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(query))), query...)); err != nil {
		return nil, err
	}
	var size uint16
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	packed := make([]byte, size)
	if _, err := io.ReadFull(conn, packed); err != nil {
		return nil, err
	}
	reply := new(dnsmessage.Message)
	return reply, reply.Unpack(packed)
}

func bindings(answers []dnsmessage.Resource) []any {
	var records []any
	for _, answer := range answers {
		switch body := answer.Body.(type) {
		case *dnsmessage.HTTPSResource:
			records = append(records, binding(&body.SVCBResource))
		case *dnsmessage.SVCBResource:
			records = append(records, binding(body))
		}
	}
	return records
}

func binding(record *dnsmessage.SVCBResource) map[string]any {
	params := map[string]any{}
	for _, p := range record.Params {
		switch {
		case p.Key == dnsmessage.SVCParamALPN:
			params["alpn"] = protocols(p.Value)
		case p.Key == dnsmessage.SVCParamPort && len(p.Value) == 2:
			params["port"] = int(binary.BigEndian.Uint16(p.Value))
		case p.Key == dnsmessage.SVCParamIPv4Hint:
			params["ipv4hint"] = hints(p.Value, net.IPv4len)
		case p.Key == dnsmessage.SVCParamIPv6Hint:
			params["ipv6hint"] = hints(p.Value, net.IPv6len)
		}
	}
	return map[string]any{"priority": int(record.Priority), "target": unrooted(record.Target.String()), "params": params}
}

// protocols splits a run of names that each begin with their length.
func protocols(value []byte) []any {
	var names []any
	for len(value) > 0 && int(value[0]) < len(value) {
		end := 1 + int(value[0])
		names = append(names, string(value[1:end]))
		value = value[end:]
	}
	return names
}

func hints(value []byte, size int) []any {
	return arrayOf(slices.Collect(slices.Chunk(value, size)), func(ip []byte) string { return net.IP(ip).String() })
}
