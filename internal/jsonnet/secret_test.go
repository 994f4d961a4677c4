package jsonnet_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
)

const awkwardSecret = "s3cr3t \"pa55\"\x01\n"

// serveVault points the SDK at a loopback server with the vault "v1", and counts the calls.
func serveVault(t *testing.T) *atomic.Int32 {
	var calls atomic.Int32
	mux := http.NewServeMux()
	mux.HandleFunc("POST /secretmanager/vaults/v1/secrets/unveil", func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		var in struct {
			Secret struct {
				Name    string
				Version int
			}
		}
		if user, password, _ := r.BasicAuth(); user != "token" || password != "password" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if err := json.Unmarshal(must(io.ReadAll(r.Body)), &in); err != nil {
			t.Error(err)
		}
		name := in.Secret.Name
		value := fmt.Sprint(name, "-value-", in.Secret.Version)
		switch name {
		case "awkward":
			value = awkwardSecret
		case "large":
			value = strings.Repeat("x", 16<<20)
		case "silent":
			<-r.Context().Done()
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"Secret":{"Name":%q,"Version":1,"Value":%s},"is_ok":%t}`, name, must(json.Marshal(value)), name != "refused")
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "SAKURA") || strings.HasPrefix(name, "USACLOUD") {
			t.Setenv(name, "") // restores it afterwards
			os.Unsetenv(name)
		}
	}
	t.Setenv("SAKURA_PROFILE_DIR", t.TempDir())
	t.Setenv("SAKURA_ENDPOINTS_SECRETMANAGER", server.URL)
	t.Setenv("SAKURA_ACCESS_TOKEN", "token")
	t.Setenv("SAKURA_ACCESS_TOKEN_SECRET", "password")
	inDir(t, nil)
	return &calls
}

func TestSecretsAreReadOnceAndOnlyIfUsed(t *testing.T) {
	calls := serveVault(t)
	result, err := evaluate(t, `{ a: secret('v1', 'key'), b: secret('v1', 'key:3'), c: secret('v1', 'key'), d: secret('v1', 'other') }`, "d")
	if err != nil {
		t.Fatal(err)
	}
	wantJSON(t, "secrets", result, `{"a":"key-value-0","b":"key-value-3","c":"key-value-0"}`)
	if !slices.Equal(result.Secrets, []string{"key-value-0", "key-value-3"}) || calls.Load() != 2 {
		t.Errorf("got %q in %d calls", result.Secrets, calls.Load())
	}
}

func TestSecretFailures(t *testing.T) {
	serveVault(t)
	check(t, []example{
		{source: `secret('v2', 'key')`, err: "404"},
		{source: `secret('v1', 'refused')`, err: `reading "refused" from vault v1: the service answered with is_ok false`},
		{source: `secret('v1', 'large')`, err: "larger than the limit"},
		{source: `secret('v1', 'key:latest')`, err: "must be a whole number"},
		{source: `secret('', 'key')`, err: "must not be empty"},
	})
	wantInterrupted(t, `secret('v1', 'silent')`)
	t.Setenv("SAKURA_ACCESS_TOKEN", "wrong")
	check(t, []example{{source: `secret('v1', 'key')`, err: "check SAKURA_ACCESS_TOKEN"}})
}

func TestErrorsHoldNoSecret(t *testing.T) {
	serveVault(t)
	for _, use := range []string{
		`error s`,
		`error { a: s }`,
		`error std.stripChars(s, '\n')`,
		`{}[s]`,
		`{ [s]: md5 }`,
		`std.parseInt(s)`,
		`must_env(s)`,
		`file_content(s)`,
		`exec(s, [])`,
		`regex_match('(' + s, '')`,
		`jq('error', { a: s })`,
		`jq('.a', s)`,
		`jq('.a', 'a long way in: ' + s)`,
		`jq('tonumber', s)`,
	} {
		_, err := evaluate(t, `local s = secret('v1', 'awkward'); `+use)
		if err == nil || !strings.Contains(err.Error(), "***") || strings.Contains(err.Error(), "s3cr3t") || strings.Contains(err.Error(), "pa55") {
			t.Errorf("%s: %v", use, err)
		}
	}
	check(t, []example{{source: `error 'bad key ' + secret('v1', 'a') + ' given'`, err: "config.jsonnet:1:1: bad key *** given"}})
}
