package jsonnet

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

func dnsLookup(c call) (any, error) {
	host, recordType := c.text(0), strings.ToUpper(c.text(1))
	// Some lookups of package net see a deadline, but not a cancellation.
	records, err := await(c.ctx, func() ([]any, error) { return dnsRecords(c.ctx, host, recordType) })
	return map[string]any{"hostname": host, "type": recordType, "success": true, "records": records}, err
}

func dnsRecords(ctx context.Context, host, recordType string) ([]any, error) {
	resolver := net.DefaultResolver
	switch recordType {
	case "A", "AAAA":
		// Asking for both families tells a host with none of this one from an unknown host.
		addrs, err := resolver.LookupNetIP(ctx, "ip", host)
		addrs = slices.DeleteFunc(addrs, func(a netip.Addr) bool { return a.Unmap().Is4() != (recordType == "A") })
		return arrayOf(addrs, func(a netip.Addr) string { return a.Unmap().String() }), err
	case "CNAME":
		name, err := resolver.LookupCNAME(ctx, host)
		return []any{unrooted(name)}, err
	case "MX":
		servers, err := resolver.LookupMX(ctx, host)
		return arrayOf(servers, func(mx *net.MX) map[string]any {
			return map[string]any{"priority": int(mx.Pref), "hostname": unrooted(mx.Host)}
		}), err
	case "NS":
		servers, err := resolver.LookupNS(ctx, host)
		return arrayOf(servers, func(ns *net.NS) string { return unrooted(ns.Host) }), err
	case "PTR":
		names, err := resolver.LookupAddr(ctx, host)
		return arrayOf(names, unrooted), err
	case "TXT":
		texts, err := resolver.LookupTXT(ctx, host)
		return array(texts), err
	case "HTTPS":
		return lookupBindings(ctx, resolver, host, dns.TypeHTTPS)
	case "SVCB":
		return lookupBindings(ctx, resolver, host, dns.TypeSVCB)
	}
	return nil, fmt.Errorf("record_type must be A, AAAA, CNAME, HTTPS, MX, NS, PTR, SVCB or TXT, not %q", recordType)
}

func unrooted(name string) string { return strings.TrimSuffix(name, ".") }
