package jsonnet_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	dns "golang.org/x/net/dns/dnsmessage"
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
func serveDNS(t *testing.T, records map[dns.Type]dns.ResourceBody) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	old := net.DefaultResolver
	t.Cleanup(func() {
		listener.Close()
		net.DefaultResolver = old
	})
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
	}}
	answer := func(conn net.Conn) {
		defer conn.Close()
		var size uint16
		var msg dns.Message
		if binary.Read(conn, binary.BigEndian, &size) != nil {
			return
		}
		if packed, _ := io.ReadAll(io.LimitReader(conn, int64(size))); msg.Unpack(packed) != nil {
			return
		}
		q := msg.Questions[0]
		msg.Response, msg.RecursionAvailable = true, true
		if strings.HasPrefix(q.Name.String(), "alias") {
			q.Type = dns.TypeCNAME
		}
		switch body := records[q.Type]; {
		case strings.HasPrefix(q.Name.String(), "silent"):
			_, _ = io.Copy(io.Discard, conn)
		case strings.HasPrefix(q.Name.String(), "absent"):
			msg.RCode = dns.RCodeNameError
		case body != nil:
			msg.Answers = []dns.Resource{{Header: dns.ResourceHeader{Name: q.Name, Class: q.Class}, Body: body}}
		}
		packed := must(msg.Pack())
		_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(packed))), packed...))
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go answer(conn)
		}
	}()
}

func TestDNS(t *testing.T) {
	other := dns.MustNewName("b.test.")
	serveDNS(t, map[dns.Type]dns.ResourceBody{
		dns.TypeA:     &dns.AResource{A: [4]byte{127, 0, 0, 1}},
		dns.TypeAAAA:  &dns.AAAAResource{AAAA: [16]byte{15: 1}},
		dns.TypeCNAME: &dns.CNAMEResource{CNAME: other},
		dns.TypeMX:    &dns.MXResource{Pref: 5, MX: other},
		dns.TypeNS:    &dns.NSResource{NS: other},
		dns.TypePTR:   &dns.PTRResource{PTR: other},
		dns.TypeTXT:   &dns.TXTResource{TXT: []string{"hello"}},
		dns.TypeSVCB:  &dns.SVCBResource{Target: other},
		dns.TypeHTTPS: &dns.HTTPSResource{SVCBResource: dns.SVCBResource{Priority: 1, Target: dns.MustNewName("."), Params: []dns.SVCParam{
			{Key: dns.SVCParamALPN, Value: []byte("\x02h3\x02h2")},
			{Key: dns.SVCParamPort, Value: []byte{1, 187}},
			{Key: dns.SVCParamIPv4Hint, Value: []byte{127, 0, 0, 1, 127, 0, 0, 2}},
			{Key: dns.SVCParamIPv6Hint, Value: net.IPv6loopback},
		}}},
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
