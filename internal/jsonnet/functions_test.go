package jsonnet_test

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestFunctions(t *testing.T) {
	t.Setenv("FULL", "v")
	t.Setenv("EMPTY", "")
	inDir(t, map[string]string{"abc": "abc", ".env": "\ufeffA=1\r\n# note\r\nexport B=\"x y\"\r\n", "binary": "\xff"})
	if err := os.Chtimes("abc", time.Time{}, time.Unix(1e9, 0)); err != nil {
		t.Fatal(err)
	}
	check(t, []example{
		{source: `[env('FULL', 1), env('EMPTY', { a: 1 }), env('NEVER_SET', null), env('NEVER_SET'), must_env('EMPTY')]`, want: `["v",{"a":1},null,"",""]`},
		{source: `env_parse(file_content('.env'))`, want: `{"A":"1","B":"x y"}`},
		{source: `env_parse('A=1\nnonsense')`, err: "line 2"},
		{source: `env_parse('PASSWORD=abc#def')`, err: `the value of PASSWORD has a "#"`},
		{source: `env_parse('A=café # comment')`, err: "the value of A cannot be read"},

		{source: `[f('abc')[:8] for f in [md5, sha1, sha256, sha512]]`, want: `["90015098","a9993e36","ba7816bf","ddaf35a1"]`},
		{source: `[f('abc') for f in [md5_file, sha1_file, sha256_file, sha512_file]] == [f('abc') for f in [md5, sha1, sha256, sha512]]`, want: `true`},
		{source: `md5_file('absent')`, err: "md5_file: absent: "},
		{source: `[base64('é???'), base64url('é???')]`, want: `["w6k/Pz8=","w6k_Pz8="]`},

		{source: `[time_format(1e9 + 0.5, f) for f in ['RFC3339Nano', 'DateOnly', '15h04']]`, want: `["2001-09-09T01:46:40.5Z","2001-09-09","01h46"]`},
		{source: `time_format(1e30, 'DateOnly')`, err: "out of range"},
		{source: `[uuid_v4()[14], uuid_v7()[14], uuid_v4() == uuid_v4()]`, want: `["4","7",false]`},

		{source: `[file_content('abc'), file_exists('abc'), file_exists('.'), file_exists('abc/x')]`, want: `["abc",true,true,false]`},
		{source: `file_stat('./abc') { mode: super.mode[:3] }`, want: `{"name":"abc","size":3,"mode":"-rw","mod_time":1e9,"is_dir":false}`},
		{source: `file_content('binary')`, err: "binary:1: not valid UTF-8"},
		{source: `[basename('a/b.tar.gz'), dirname('a/b'), extname('b.tar.gz')]`, want: `["b.tar.gz","a",".gz"]`},
		{source: `path_join(['a', 'x', '..', 'b'])`, want: fmt.Sprintf("%q", filepath.Join("a", "b"))},

		{source: `[regex_match('^a', 'ab'), regex_match('^b', 'ab'), regex_find('\\d+', 'a12b3'), regex_find('z', 'a')]`, want: `[true,false,"12",null]`},
		{source: `[regex_find_all('\\d+', 'a12b3'), regex_find_all('z', 'a'), regex_split(', *', 'a, b,c')]`, want: `[["12","3"],[],["a","b","c"]]`},
		{source: `regex_replace('(a)(b)', '$2$1', 'abab')`, want: `"baba"`},
		{source: `regex_match('(', '')`, err: "missing closing )"},

		{source: `[jq('.a', { a: [1] }), jq('.[] + 1', [1, 2]), jq('empty', 1), jq('length', 'ab'), jq('1, halt, 2', 0)]`, want: `[[1],[2,3],null,2,1]`},
		{source: `jq('[100000000000000000000, nan]', null)`, want: `[1e20,null]`},
		{source: `jq('.[', 1)`, err: "jq: invalid query"},
		{source: `jq('.a', 1)`, err: "expected an object"},
		{source: `jq('"x" * 6000000 | repeat(.)', 0)`, err: "larger than the limit"},

		{source: `md5(null)`, err: "md5: data must be a string, not null"},
		{source: `time_format('1', '')`, err: "timestamp must be a number, not a string"},
		{source: `path_join('a')`, err: "elements must be an array, not a string"},
		{source: `exec('a', ['b', true])`, err: "args[1] must be a string, not a boolean"},
		{source: `exec_with_env('a', null, { A: [] })`, err: "env_vars.A must be a string, not an array"},
		{source: `http_get('', [])`, err: "headers must be an object, not an array"},
		{source: `http_request('PUT', '', null, {})`, err: "body must be a string, not an object"},
		{source: `net_port_listening('sctp', 1)`, err: "protocol must be tcp"},
		{source: `net_port_listening('tcp', 65536)`, err: "port must be a whole number"},
	})
}

func TestNow(t *testing.T) {
	inDir(t, nil)
	synctest.Test(t, func(t *testing.T) {
		check(t, []example{{source: `now()`, want: fmt.Sprint(time.Now().Unix())}})
	})
}

func TestX509(t *testing.T) {
	armour := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	ec := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		SerialNumber: big.NewInt(42),
		Subject:      pkix.Name{CommonName: "a.test", Country: []string{"JP"}},
		NotBefore:    time.Unix(0, 0),
		NotAfter:     time.Unix(1e9, 0),
		DNSNames:     []string{"a.test"},
		IPAddresses:  []net.IP{net.IPv4(192, 0, 2, 1)},
		KeyUsage:     x509.KeyUsageDigitalSignature | x509.KeyUsageCRLSign,
		ExtKeyUsage:  []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	der := must(x509.CreateCertificate(rand.Reader, template, template, ec.Public(), ec))
	inDir(t, map[string]string{
		"both":      "\ufeff" + armour("EC PRIVATE KEY", must(x509.MarshalECPrivateKey(ec))) + armour("CERTIFICATE", der),
		"rsa":       armour("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(must(rsa.GenerateKey(rand.Reader, 1024)))),
		"ed":        armour("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(ed25519.NewKeyFromSeed(make([]byte, 32))))),
		"encrypted": armour("ENCRYPTED PRIVATE KEY", []byte("x")),
	})
	const name = `{"common_name":"a.test","country":["JP"],"locality":[],"organization":[],"organizational_unit":[],"province":[]}`
	check(t, []example{
		{
			source: `x509_certificate('both') { fingerprint_sha1: std.length(super.fingerprint_sha1), fingerprint_sha256:: 0, public_key_fingerprint_sha256:: 0 }`,
			want: `{"version":3,"serial_number":"42","subject":` + name + `,"issuer":` + name + `,"is_ca":false,"fingerprint_sha1":59,
				"not_before":"1970-01-01T00:00:00Z","not_before_unix":0,"not_after":"2001-09-09T01:46:40Z","not_after_unix":1e9,
				"dns_names":["a.test"],"email_addresses":[],"ip_addresses":["192.0.2.1"],"key_usage":["Digital Signature","CRL Sign"],
				"ext_key_usage":["Client Auth"],"public_key_algorithm":"ECDSA","signature_algorithm":"ECDSA-SHA256"}`,
		},
		{source: `std.strReplace(x509_certificate('both').fingerprint_sha256, ':', '')`, want: fmt.Sprintf(`"%X"`, sha256.Sum256(der))},
		{source: `[x509_private_key(f).public_key_fingerprint_sha256 == x509_certificate('both').public_key_fingerprint_sha256 for f in ['both', 'ed']]`, want: `[true,false]`},
		{source: `x509_private_key('both').public_key_pem`, want: fmt.Sprintf("%q", armour("PUBLIC KEY", must(x509.MarshalPKIXPublicKey(ec.Public()))))},
		{
			source: `[x509_private_key(f) { public_key_pem:: 0, public_key_fingerprint_sha256:: 0 } for f in ['both', 'rsa', 'ed']]`,
			want:   `[{"key_type":"ECDSA","curve":"P-256"},{"key_type":"RSA","key_size":1024},{"key_type":"Ed25519"}]`,
		},
		{source: `x509_certificate('rsa')`, err: "rsa holds no certificate"},
		{source: `x509_private_key('encrypted')`, err: "the key is encrypted"},
	})
}
