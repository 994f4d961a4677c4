package storeio

import (
	"strings"
	"unicode/utf8"

	"github.com/subscriber/subscriber/store"
)

// Storable reports whether a record can have s as one of its strings. No record has any other.
func Storable(s string) bool {
	return len(s) <= store.MaxID && utf8.ValidString(s) && !strings.Contains(s, "\x00")
}
