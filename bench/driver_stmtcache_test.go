//go:build stmtcache

package bench

import _ "github.com/mattn/go-sqlite3"

const peerDriver, peerDriverOptions = "sqlite3", "&_stmt_cache_size=128"
