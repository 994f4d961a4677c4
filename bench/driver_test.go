//go:build !stmtcache

package bench

import _ "modernc.org/sqlite"

const peerDriver, peerDriverOptions = "sqlite", ""
