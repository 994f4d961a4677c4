// Package mask hides secrets in text and logs.
package mask

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
)

// Hidden stands for a secret.
const Hidden = "********"

// Shorter secrets are not masked: hiding every "a" would garble the text, and so give the secret away.
const minSecret = 4

var (
	credential = regexp.MustCompile(`(?i:authorization|(^|[^a-z])(auth|pass|pwd|jwt)($|[^a-z])|passw|passphrase|credential|cookie|signature|` +
		`(secrets?|token)($|[^a-z])|(api|access|private|secret|license|session)[-_.]?(key|id))|_KEY$|^(-u|--user)$`)
	harmless    = regexp.MustCompile(`(ROUTING|IDEMPOTENCY|PARTITION|SORT)_KEY$`)
	urlPassword = regexp.MustCompile(`(://[^\s:/@]*:|https?://)[^\s/]+@`)
	assignment  = regexp.MustCompile(`[\w.-]+=('[^']*'|[^\s&"]+)`)
	headerLine  = regexp.MustCompile(`^([\w-]+): +(.+)$`)
)

// Credential reports whether a header, key, flag or variable of this name is likely to hold one.
func Credential(name string) bool { return credential.MatchString(name) && !harmless.MatchString(name) }

// Within returns the credential that a named value is or has, such as "Authorization: Bearer X", or "".
func Within(name, value string) string {
	if line := headerLine.FindStringSubmatch(value); line != nil && Credential(line[1]) {
		return line[2]
	}
	if !Credential(name) || (name == "-u" || name == "--user") && !strings.Contains(value, ":") {
		return ""
	}
	return value
}

// Guessed returns the forms of a value that only its name marks as a secret.
// One as short as "test" is hidden where it stands, and not inside every other word.
func Guessed(value string) []string {
	const shortest = 8
	lastPart := value[strings.LastIndexAny(value, " :")+1:] // as in "Bearer TOKEN" or "user:password"
	return slices.DeleteFunc([]string{value, lastPart}, func(s string) bool { return len(s) < shortest })
}

// InHeaders returns the secrets among the headers of a message.
func InHeaders(headers map[string]string) []string {
	var secrets []string
	for name, value := range headers {
		secrets = append(secrets, Guessed(Within(name, value))...)
	}
	return secrets
}

// A Masker hides known secrets, and passwords in URLs. The zero value knows none.
type Masker struct{ known *known }

// known is shared by the copies of a Masker.
type known struct {
	replacer atomic.Pointer[strings.Replacer] // nil while there is nothing to replace

	mu      sync.Mutex
	secrets []string
}

// New returns a Masker for these secrets, also where they are quoted or printed line by line.
func New(secrets ...string) Masker {
	m := Masker{new(known)}
	m.Add(secrets...)
	return m
}

// Add hides more secrets, also in the copies and loggers of m, which must come from [New].
func (m Masker) Add(secrets ...string) {
	k := m.known
	k.mu.Lock()
	defer k.mu.Unlock()
	k.secrets = append(k.secrets, secrets...)
	slices.Sort(k.secrets)
	k.secrets = slices.Compact(k.secrets)
	k.replacer.Store(replacerFor(k.secrets))
}

func replacerFor(secrets []string) *strings.Replacer {
	var forms, pairs []string
	for _, secret := range secrets {
		quoted := strconv.Quote(secret)
		forms = append(forms, secret, quoted[1:len(quoted)-1])
		for line := range strings.Lines(secret) {
			forms = append(forms, strings.TrimSpace(line))
		}
	}
	slices.SortFunc(forms, func(a, b string) int { return cmp.Or(len(b)-len(a), cmp.Compare(a, b)) })
	for _, form := range slices.Compact(forms) {
		if len(form) >= minSecret {
			pairs = append(pairs, form, Hidden)
		}
	}
	if pairs == nil {
		return nil
	}
	return strings.NewReplacer(pairs...)
}

// Text returns s without secrets.
func (m Masker) Text(s string) string {
	if m.known != nil {
		if replacer := m.known.replacer.Load(); replacer != nil {
			s = replacer.Replace(s)
		}
	}
	if strings.Contains(s, "://") {
		s = urlPassword.ReplaceAllString(s, "${1}"+Hidden+"@")
	}
	if strings.Contains(s, "=") {
		s = assignment.ReplaceAllStringFunc(s, maskAssignment)
	}
	return s
}

func maskAssignment(s string) string {
	name, value, _ := strings.Cut(s, "=")
	if Credential(name) {
		return name + "=" + Hidden
	}
	if len(s) < 1000 { // as in --url=https://host?token=X
		value = assignment.ReplaceAllStringFunc(value, maskAssignment)
	}
	return name + "=" + value
}

// Named is like Text, and also hides what [Within] finds.
func (m Masker) Named(name, value string) string {
	if secret := Within(name, value); secret != "" {
		return strings.TrimSuffix(value, secret) + Hidden
	}
	return m.Text(value)
}
