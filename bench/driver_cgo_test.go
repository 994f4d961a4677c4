//go:build cgo

package bench

import _ "github.com/mattn/go-sqlite3"

const (
	peerDriver        = "sqlite3"
	peerDriverOptions = "&_stmt_cache_size=128"
	peerDriverWarning = ""
)
