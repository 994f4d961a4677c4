package mask

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// secretSetting matches names that mean a secret in a setting, though not in a message's header.
var secretSetting = regexp.MustCompile(`(?i)(^|_)(pat|dsn|salt|key|hook_url|webhook|webhook_url)$|passwd|connection_?string`)

// InVariables returns the secrets in an environment, whose elements are "name=value".
func InVariables(env []string) []string {
	var secrets []string
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		if name != "PWD" { // the shell's working directory
			secrets = append(secrets, InSetting(name, value)...)
		}
	}
	return secrets
}

// InSetting returns the secrets in a value that the operator gave: all of it if its
// name says so, and else the password and the tokens of a URL.
func InSetting(name, value string) []string {
	value = strings.TrimSpace(value)
	var secrets []string
	if secretSetting.MatchString(name) && !harmless.MatchString(strings.ToUpper(name)) {
		secrets = append(secrets, value)
	}
	if secret := Within(name, value); secret != "" {
		secrets = append(secrets, secret)
		secrets = append(secrets, Guessed(secret)...)
	}
	if u, err := url.Parse(value); err == nil && u.Host != "" {
		password, _ := u.User.Password()
		secrets = append(secrets, password)
		for key, values := range u.Query() {
			if Credential(key) || secretSetting.MatchString(key) {
				secrets = append(secrets, values...)
			}
		}
	}
	// Settings such as AUTH_ENABLED=false or TOKEN_TTL=3600 must not garble every log line.
	const shortest = 6
	return slices.DeleteFunc(secrets, func(s string) bool { return len(s) < shortest })
}
