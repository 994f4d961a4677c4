package jsonnet_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/miekg/dns"
)

func TestHTTP(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/large":
			_, _ = w.Write(make([]byte, 16<<20+1))
		case "/silent":
			<-r.Context().Done()
		case "/host":
			fmt.Fprint(w, r.Host)
		default:
			w.Header()["X-Many"] = []string{"a", "b"}
			w.Header().Set("X-One", "c")
			w.WriteHeader(http.StatusTeapot)
			fmt.Fprint(w, r.Method, " ", r.UserAgent(), " ", string(must(io.ReadAll(r.Body))))
		}
	}))
	defer server.Close()
	t.Setenv("URL", server.URL)
	inDir(t, nil)
	check(t, []example{
		{
			source: `http_get(env('URL'), null) { headers: [super.headers['X-One'], super.headers['X-Many']] }`,
			want:   `{"status_code":418,"status":"418 I'm a teapot","headers":["c",["a","b"]],"body":"GET simplemq-subscriber "}`,
		},
		{source: `http_request('put', env('URL'), { 'user-agent': 'mine' }, 'text').body`, want: `"PUT mine text"`},
		{source: `http_get(env('URL') + '/host', { Host: 'a.test' }).body`, want: `"a.test"`},
		{source: `http_get(env('URL') + '/large', {})`, err: "larger than the limit"},
		{source: `http_get(env('URL'), { A: 'b\r\nC: d' })`, err: "invalid header field value"},
		{source: `http_get('no-scheme?token=1', {})`, err: `http_get: unsupported protocol scheme ""`},
	})
	wantInterrupted(t, `http_get(env('URL') + '/silent', null)`)
}

type silentTransport struct{}

func (silentTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	<-r.Context().Done()
	return nil, r.Context().Err()
}

func TestFunctionTimesOut(t *testing.T) {
	inDir(t, nil)
	defer func(old http.RoundTripper) { http.DefaultTransport = old }(http.DefaultTransport)
	http.DefaultTransport = silentTransport{}
	synctest.Test(t, func(t *testing.T) {
		check(t, []example{{source: `http_get('http://127.0.0.1', null)`, err: "config.jsonnet:1:1: http_get: timed out after 30s"}})
	})
}

// serveDNS sends every lookup to a loopback server. It knows all names but those that begin
// with "absent", and never answers for "silent".
func serveDNS(t *testing.T, records map[string]string) {
	answer := func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		reply.RecursionAvailable = true
		name, recordType := query.Question[0].Name, dns.TypeToString[query.Question[0].Qtype]
		if strings.HasPrefix(name, "alias") {
			recordType = "CNAME"
		}
		switch {
		case strings.HasPrefix(name, "silent"):
			return
		case strings.HasPrefix(name, "absent"):
			reply.Rcode = dns.RcodeNameError
		default:
			reply.Answer = []dns.RR{must(dns.NewRR(name + " " + recordType + " " + records[recordType]))}
		}
		_ = w.WriteMsg(reply)
	}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = dns.ActivateAndServe(listener, nil, dns.HandlerFunc(answer)) }()
	old := net.DefaultResolver
	t.Cleanup(func() {
		listener.Close()
		net.DefaultResolver = old
	})
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
	}}
}

func TestDNS(t *testing.T) {
	serveDNS(t, map[string]string{
		"A": "127.0.0.1", "AAAA": "::1", "CNAME": "b.test.", "MX": "5 b.test.", "NS": "b.test.", "PTR": "b.test.", "TXT": "hello",
		"SVCB":  "0 b.test.",
		"HTTPS": "1 . alpn=h3,h2 port=443 ipv4hint=127.0.0.1,127.0.0.2 ipv6hint=::1",
	})
	inDir(t, nil)
	check(t, []example{
		{source: `dns_lookup('a.test.', 'a')`, want: `{"hostname":"a.test.","type":"A","success":true,"records":["127.0.0.1"]}`},
		{source: `[dns_lookup('a.test.', t).records for t in ['AAAA', 'NS', 'TXT', 'MX']]`, want: `[["::1"],["b.test"],["hello"],[{"priority":5,"hostname":"b.test"}]]`},
		{source: `dns_lookup('alias.test.', 'CNAME').records`, want: `["b.test"]`},
		{source: `dns_lookup('127.9.9.9', 'PTR').records`, want: `["b.test"]`},
		{source: `dns_lookup('a.test', 'SVCB').records`, want: `[{"priority":0,"target":"b.test","params":{}}]`},
		{
			source: `dns_lookup('a.test', 'HTTPS').records`,
			want:   `[{"priority":1,"target":"","params":{"alpn":["h3","h2"],"port":443,"ipv4hint":["127.0.0.1","127.0.0.2"],"ipv6hint":["::1"]}}]`,
		},
		{source: `dns_lookup('absent.test.', 'A')`, err: "no such host"},
		{source: `dns_lookup('absent.test', 'HTTPS')`, err: "no such host"},
		{source: `dns_lookup('a.test', 'SOA')`, err: "record_type must be"},
	})
	wantInterrupted(t, `dns_lookup('silent.test', 'HTTPS')`)
}
