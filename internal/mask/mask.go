// Package mask hides secrets in text and logs.
package mask

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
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
	return slices.DeleteFunc([]string{value, value[strings.LastIndexAny(value, " :")+1:]}, func(s string) bool { return len(s) < shortest })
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

// Logger returns a logger that masks what it passes to l.
func (m Masker) Logger(l *slog.Logger) *slog.Logger {
	return slog.New(&handler{masker: m, next: l.Handler()})
}

// handler also keeps attributes until a record needs them: every message gets
// a logger of its own, and most never log.
type handler struct {
	masker Masker
	next   slog.Handler
	attrs  []slog.Attr
}

func (h *handler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, level)
}

func (h *handler) Handle(ctx context.Context, r slog.Record) error {
	masked := slog.NewRecord(r.Time, r.Level, h.masker.Text(r.Message), r.PC)
	masked.AddAttrs(h.all(h.attrs)...)
	r.Attrs(func(a slog.Attr) bool {
		masked.AddAttrs(h.attr(a))
		return true
	})
	return h.next.Handle(ctx, masked)
}

func (h *handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &handler{h.masker, h.next, slices.Concat(h.attrs, attrs)}
}

func (h *handler) WithGroup(name string) slog.Handler {
	return &handler{masker: h.masker, next: h.next.WithAttrs(h.all(h.attrs)).WithGroup(name)}
}

func (h *handler) all(attrs []slog.Attr) []slog.Attr {
	masked := make([]slog.Attr, len(attrs))
	for i, a := range attrs {
		masked[i] = h.attr(a)
	}
	return masked
}

func (h *handler) attr(a slog.Attr) slog.Attr {
	switch v := a.Value.Resolve(); v.Kind() {
	case slog.KindString:
		return slog.String(a.Key, h.masker.Text(v.String()))
	case slog.KindGroup:
		return slog.GroupAttrs(a.Key, h.all(v.Group())...)
	case slog.KindAny:
		plain := fmt.Sprint(v.Any())
		if masked := h.masker.Text(plain); masked != plain {
			return slog.String(a.Key, masked)
		}
	}
	return a
}
