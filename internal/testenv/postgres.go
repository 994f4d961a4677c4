package testenv

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// A PostgresServer is a PostgreSQL server with default durability and password authentication.
type PostgresServer struct {
	bin, dir, password string
	port               int
	account            *syscall.SysProcAttr
	running            *server // nil while stopped
}

// Postgres starts a server that lasts until the test ends.
func Postgres(tb testing.TB) *PostgresServer {
	tb.Helper()
	s := &PostgresServer{bin: postgresBin(tb), password: rand.Text(), port: FreePort(tb)}
	// The server's account could not enter tb.TempDir.
	dir, err := os.MkdirTemp("", "postgres")
	if err != nil {
		tb.Fatal(err)
	}
	s.dir = dir
	tb.Cleanup(func() {
		defer os.RemoveAll(dir)
		s.Stop(tb)
	})
	if err := os.WriteFile(filepath.Join(dir, "password"), []byte(s.password), 0o600); err != nil {
		tb.Fatal(err)
	}
	s.account, err = postgresAccount(dir, filepath.Join(dir, "password"))
	if err != nil {
		tb.Fatal(err)
	}
	s.run(tb, "initdb", "--username=test", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync")
	s.Start(tb)
	return s
}

func postgresBin(tb testing.TB) string {
	tb.Helper()
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Dir(found[len(found)-1])
	}
	path, err := exec.LookPath("initdb")
	if err != nil {
		Missing(tb, "PostgreSQL")
	}
	return filepath.Dir(path)
}

func (s *PostgresServer) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, program), append([]string{"-D", "data"}, args...)...)
	cmd.Dir = s.dir
	cmd.SysProcAttr = s.account
	return cmd
}

func (s *PostgresServer) run(tb testing.TB, program string, args ...string) {
	tb.Helper()
	if out, err := s.command(program, args...).CombinedOutput(); err != nil {
		tb.Fatalf("%s: %v\n%s", program, err, out)
	}
}

// Start starts a stopped server on the same port and data, and waits until it answers.
func (s *PostgresServer) Start(tb testing.TB) {
	tb.Helper()
	cmd := s.command("postgres", "-h", "127.0.0.1", "-p", strconv.Itoa(s.port), "-c", "unix_socket_directories=")
	s.running = launch(tb, cmd, func() error { return s.exec("SELECT") })
}

// Stop ends the server in immediate mode, as a crash would.
func (s *PostgresServer) Stop(tb testing.TB) {
	tb.Helper()
	if s.running != nil {
		s.run(tb, "pg_ctl", "stop", "--mode=immediate", "--no-wait")
		<-s.running.exited
		s.running = nil
	}
}

// Database returns the URL of a new, empty database.
func (s *PostgresServer) Database(tb testing.TB) string {
	tb.Helper()
	name := "test_" + strings.ToLower(rand.Text())
	if err := s.exec("CREATE DATABASE " + name); err != nil {
		tb.Fatal(err)
	}
	return s.url(name)
}

func (s *PostgresServer) url(database string) string {
	return fmt.Sprintf("postgres://test:%s@127.0.0.1:%d/%s?sslmode=disable", s.password, s.port, database)
}

func (s *PostgresServer) exec(sql string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := pgx.Connect(ctx, s.url("postgres"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, sql)
	return err
}
