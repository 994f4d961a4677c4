//go:build !cgo

package bench

import _ "modernc.org/sqlite"

const (
	peerDriver        = "sqlite"
	peerDriverOptions = ""
	peerDriverWarning = "without cgo River and DBOS use a slower SQLite driver, so the ratios flatter us"
)
