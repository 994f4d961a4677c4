package jsonnet

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"hash"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/subscriber/subscriber/internal/dotenv"
)

var functions = []function{
	{"env", append(text("name"), param{"default", anything}), 0, env},
	{"must_env", text("name"), 0, mustEnv},
	{"env_parse", text("content"), 0, envParse},
	{"secret", text("vault_id", "name"), ioTimeout, secret},

	{"md5", text("data"), 0, hashText(md5.New)},
	{"sha1", text("data"), 0, hashText(sha1.New)},
	{"sha256", text("data"), 0, hashText(sha256.New)},
	{"sha512", text("data"), 0, hashText(sha512.New)},
	{"md5_file", text("filename"), ioTimeout, hashFile(md5.New)},
	{"sha1_file", text("filename"), ioTimeout, hashFile(sha1.New)},
	{"sha256_file", text("filename"), ioTimeout, hashFile(sha256.New)},
	{"sha512_file", text("filename"), ioTimeout, hashFile(sha512.New)},
	{"base64", text("data"), 0, encode(base64.StdEncoding)},
	{"base64url", text("data"), 0, encode(base64.URLEncoding)},

	{"now", nil, 0, now},
	{"time_format", []param{{"timestamp", isNumber}, {"format", isText}}, 0, timeFormat},
	{"uuid_v4", nil, 0, newUUID(uuid.NewRandom)},
	{"uuid_v7", nil, 0, newUUID(uuid.NewV7)},

	{"file_content", text("filename"), ioTimeout, fileContent},
	{"file_stat", text("filename"), ioTimeout, fileStat},
	{"file_exists", text("filename"), ioTimeout, fileExists},
	{"basename", text("path"), 0, pathPart(filepath.Base)},
	{"dirname", text("path"), 0, pathPart(filepath.Dir)},
	{"extname", text("path"), 0, pathPart(filepath.Ext)},
	{"path_join", []param{{"elements", isTexts}}, 0, pathJoin},

	{"regex_match", text("pattern", "text"), 0, withRegexp(regexMatch)},
	{"regex_find", text("pattern", "text"), 0, withRegexp(regexFind)},
	{"regex_find_all", text("pattern", "text"), 0, withRegexp(regexFindAll)},
	{"regex_replace", text("pattern", "replacement", "text"), 0, withRegexp(regexReplace)},
	{"regex_split", text("pattern", "text"), 0, withRegexp(regexSplit)},
	{"jq", append(text("query"), param{"input", anything}), queryTimeout, jq},

	{"exec", append(text("command"), optional("args", isTexts)), ioTimeout, execPlain},
	{"exec_with_env", append(text("command"), optional("args", isTexts), optional("env_vars", isPairs)), ioTimeout, execWithEnv},
	{"http_get", append(text("url"), optional("headers", isPairs)), ioTimeout, httpGet},
	{"http_request", append(text("method", "url"), optional("headers", isPairs), optional("body", isText)), ioTimeout, httpRequest},
	{"dns_lookup", text("hostname", "record_type"), queryTimeout, dnsLookup},
	{"net_port_listening", append(text("protocol"), param{"port", anything}), 0, portListening},

	{"x509_certificate", text("filename"), ioTimeout, certificate},
	{"x509_private_key", text("filename"), ioTimeout, privateKey},
}

func env(c call) (any, error) {
	if os.Getenv(c.text(0)) == "" {
		return c.args[1], nil
	}
	return mustEnv(c)
}

func mustEnv(c call) (any, error) {
	value, ok := os.LookupEnv(c.text(0))
	if !ok {
		return nil, fmt.Errorf("environment variable %s is not set", c.text(0))
	}
	if !utf8.ValidString(value) {
		return nil, fmt.Errorf("environment variable %s is not valid UTF-8", c.text(0))
	}
	return value, nil
}

func envParse(c call) (any, error) {
	vars, err := dotenv.Parse([]byte(c.text(0)))
	out := make(map[string]any, len(vars))
	for name, value := range vars {
		out[name] = value
	}
	return out, err
}

func hashText(newHash func() hash.Hash) func(call) (any, error) {
	return func(c call) (any, error) {
		h := newHash()
		h.Write([]byte(c.text(0)))
		return hex.EncodeToString(h.Sum(nil)), nil
	}
}

func encode(encoding *base64.Encoding) func(call) (any, error) {
	return func(c call) (any, error) { return encoding.EncodeToString([]byte(c.text(0))), nil }
}

func now(call) (any, error) { return float64(time.Now().UnixNano()) / 1e9, nil }

var namedLayouts = map[string]string{
	"DateOnly":    time.DateOnly,
	"DateTime":    time.DateTime,
	"RFC1123":     time.RFC1123,
	"RFC1123Z":    time.RFC1123Z,
	"RFC3339":     time.RFC3339,
	"RFC3339Nano": time.RFC3339Nano,
	"TimeOnly":    time.TimeOnly,
}

func timeFormat(c call) (any, error) {
	seconds, fraction := math.Modf(c.args[0].(float64))
	if math.Abs(seconds) > 1<<53 {
		return nil, fmt.Errorf("timestamp %g is out of range: it counts seconds", seconds)
	}
	layout, ok := namedLayouts[c.text(1)]
	if !ok {
		layout = c.text(1)
	}
	return time.Unix(int64(seconds), int64(fraction*1e9)).UTC().Format(layout), nil
}

func newUUID(generate func() (uuid.UUID, error)) func(call) (any, error) {
	return func(call) (any, error) {
		id, err := generate()
		return id.String(), err
	}
}

func pathPart(part func(string) string) func(call) (any, error) {
	return func(c call) (any, error) { return part(c.text(0)), nil }
}

func pathJoin(c call) (any, error) { return filepath.Join(c.texts(0)...), nil }

func withRegexp(use func(*regexp.Regexp, call) any) func(call) (any, error) {
	return func(c call) (any, error) {
		re, err := regexp.Compile(c.text(0))
		if err != nil {
			return nil, err
		}
		return use(re, c), nil
	}
}

func regexMatch(re *regexp.Regexp, c call) any { return re.MatchString(c.text(1)) }

func regexFind(re *regexp.Regexp, c call) any {
	if found := re.FindString(c.text(1)); found != "" {
		return found
	}
	return nil
}

func regexFindAll(re *regexp.Regexp, c call) any { return array(re.FindAllString(c.text(1), -1)) }

func regexReplace(re *regexp.Regexp, c call) any { return re.ReplaceAllString(c.text(2), c.text(1)) }

func regexSplit(re *regexp.Regexp, c call) any { return array(re.Split(c.text(1), -1)) }
