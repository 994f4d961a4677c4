package storeio

import (
	"strings"
	"unicode/utf8"

	"github.com/subscriber/subscriber/store"
)

// Storable reports whether s can be a record's ID, name or key. If not, a search for it finds nothing.
func Storable(s string) bool {
	return len(s) <= store.MaxID && utf8.ValidString(s) && !strings.Contains(s, "\x00")
}
