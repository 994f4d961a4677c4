package slim

import (
	"bytes"
	"context"
	"encoding/json"
	"net/url"
	"slices"
	"strings"

	"github.com/subscriber/subscriber/internal/jsonnet"
	"github.com/subscriber/subscriber/internal/mask"
)

func (in *invocation) render(ctx context.Context) error {
	if in.flags.configPath == "" {
		return errNoConfig
	}
	result, err := jsonnet.Evaluate(ctx, in.flags.configPath)
	if err != nil {
		return err
	}
	document := decodeJSON(result.JSON)
	if masker := mask.New(secretsOf(result)...); !in.flags.showSecrets {
		document = mapStrings(document, "", func(name, value string) string {
			if value != "" && slices.Contains(result.Secrets, value) {
				return mask.Hidden
			}
			return masker.Named(name, value)
		})
	}
	return in.printJSON(document)
}

// secretsOf returns what secret() gave, and the credentials that the config has by their names.
func secretsOf(result jsonnet.Result) []string {
	secrets := slices.Clone(result.Secrets)
	mapStrings(decodeJSON(result.JSON), "", func(name, value string) string {
		secrets = append(secrets, mask.Guessed(mask.Within(name, value))...)
		if strings.Contains(value, "://") {
			if u, err := url.Parse(value); err == nil {
				password, _ := u.User.Password()
				secrets = append(secrets, mask.Guessed(password)...)
			}
		}
		return value
	})
	return secrets
}

func decodeJSON(valid []byte) (document any) {
	decoder := json.NewDecoder(bytes.NewReader(valid))
	decoder.UseNumber()
	_ = decoder.Decode(&document)
	return document
}

// mapStrings replaces each string of a JSON value. Its name is its key, or in a list the flag before it.
func mapStrings(value any, name string, replace func(name, value string) string) any {
	switch v := value.(type) {
	case string:
		return replace(name, v)
	case map[string]any:
		for key, member := range v {
			v[key] = mapStrings(member, key, replace)
		}
	case []any:
		flag := ""
		for i, item := range v {
			v[i] = mapStrings(item, flag, replace)
			flag, _ = item.(string)
			if !strings.HasPrefix(flag, "-") || strings.Contains(flag, "=") {
				flag = ""
			}
		}
	}
	return value
}
