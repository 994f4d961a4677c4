package testenv

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
)

// A PgBouncer is a pooler in transaction mode, in front of a [PostgresServer].
type PgBouncer struct {
	server *PostgresServer
	port   int
}

// PgBouncer starts a pooler that lasts until the test ends. It hands each
// transaction to another server connection than the last, where it can.
func (s *PostgresServer) PgBouncer(tb testing.TB) *PgBouncer {
	tb.Helper()
	program, err := exec.LookPath("/usr/sbin/pgbouncer") // which is not on every user's PATH
	if err != nil {
		program = Program(tb, "pgbouncer")
	}
	b := &PgBouncer{server: s, port: FreePort(tb)}
	settings := fmt.Sprintf(`[databases]
* = host=127.0.0.1 port=%d
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = scram-sha-256
auth_file = pgbouncer.users
pool_mode = transaction
server_round_robin = 1
server_idle_timeout = 2
`, s.port, b.port)
	for name, text := range map[string]string{"pgbouncer.ini": settings, "pgbouncer.users": fmt.Sprintf("%q %q\n", "test", s.password)} {
		path := filepath.Join(s.dir, name)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			tb.Fatal(err)
		}
		if _, err := postgresAccount(path); err != nil {
			tb.Fatal(err)
		}
	}
	cmd := exec.Command(program, "pgbouncer.ini")
	cmd.Dir = s.dir
	cmd.SysProcAttr = s.account
	tb.Cleanup(launch(tb, cmd, listening(b.port)).kill)
	return b
}

// Database returns the pooler's URL for a new, empty database.
func (b *PgBouncer) Database(tb testing.TB) string {
	tb.Helper()
	u, err := url.Parse(b.server.Database(tb))
	if err != nil {
		tb.Fatal(err)
	}
	u.Host = "127.0.0.1:" + strconv.Itoa(b.port)
	return u.String()
}
