package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"
)

const rabbitConfig = `listeners.tcp.1 = 127.0.0.1:%d
listeners.ssl.1 = 127.0.0.1:%d
ssl_options.cacertfile = %s
ssl_options.certfile = %s
ssl_options.keyfile = %s
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true
distribution.listener.interface = 127.0.0.1
`

// Short ticks let tests see a queue expire, or a consumer time out, within seconds.
// A retry that falls due during a restart would otherwise be forwarded again only after 3 minutes.
const rabbitTicks = `[{rabbit, [{quorum_tick_interval, 500}, {channel_tick_interval, 500},
	{dead_letter_worker_publisher_confirm_timeout, 20000}]}].`

// A RabbitMQServer is a throwaway node.
type RabbitMQServer struct {
	URL string
	// TLSURL needs a client certificate. CertFile and KeyFile are one, and
	// CAFile signs both it and the node's.
	TLSURL, CAFile, CertFile, KeyFile string

	scripts string // the package's own: those on PATH are wrappers that switch to the system's node
	dir     string
	env     []string
	tlsPort int
	port    int
	node    *server
}

// RabbitMQ starts a node from Debian's rabbitmq-server, and ends it with the test.
func RabbitMQ(tb testing.TB) *RabbitMQServer {
	tb.Helper()
	return startRabbitMQ(tb, "/usr/lib/rabbitmq/bin", "/usr/bin")
}

// RabbitMQ4 is like RabbitMQ, with conda-forge's rabbitmq-server 4 in the
// environment whose directory RABBITMQ4_PREFIX names.
func RabbitMQ4(tb testing.TB) *RabbitMQServer {
	tb.Helper()
	prefix := os.Getenv("RABBITMQ4_PREFIX")
	if prefix == "" {
		Missing(tb, "RabbitMQ 4 (RABBITMQ4_PREFIX)")
	}
	return startRabbitMQ(tb, filepath.Join(prefix, "lib/rabbitmq/sbin"), filepath.Join(prefix, "bin"))
}

func startRabbitMQ(tb testing.TB, scripts, erlangBin string) *RabbitMQServer {
	tb.Helper()
	if _, err := os.Stat(filepath.Join(scripts, "rabbitmq-server")); err != nil {
		Missing(tb, "rabbitmq-server in "+scripts)
	}
	s := &RabbitMQServer{scripts: scripts, dir: tb.TempDir(), port: FreePort(tb), tlsPort: FreePort(tb)}
	epmdPort := FreePort(tb)
	s.URL = fmt.Sprintf("amqp://guest:guest@127.0.0.1:%d/", s.port)
	s.TLSURL = fmt.Sprintf("amqps://guest:guest@127.0.0.1:%d/", s.tlsPort)
	s.issueCertificates(tb)
	s.env = []string{
		"PATH=" + erlangBin + string(os.PathListSeparator) + os.Getenv("PATH"),
		"HOME=" + s.dir,
		"LANG=C.UTF-8",
		"ERL_EPMD_ADDRESS=127.0.0.1",
		"ERL_EPMD_PORT=" + strconv.Itoa(epmdPort),
		"RABBITMQ_NODENAME=test@localhost",
		"RABBITMQ_DIST_PORT=" + strconv.Itoa(FreePort(tb)),
		"RABBITMQ_CONF_ENV_FILE=" + s.write(tb, "env.conf", nil),
		"RABBITMQ_CONFIG_FILE=" + s.write(tb, "rabbitmq.conf", fmt.Appendf(nil, rabbitConfig, s.port, s.tlsPort, s.CAFile, s.CertFile, s.KeyFile)),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + s.write(tb, "advanced.config", []byte(rabbitTicks)),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + s.write(tb, "plugins", []byte("[].")),
		"RABBITMQ_MNESIA_BASE=" + filepath.Join(s.dir, "data"),
		"RABBITMQ_LOG_BASE=" + s.dir,
		"RABBITMQ_LOGS=-",
		"RABBITMQ_SCHEDULER_BIND_TYPE=u", // nodes of parallel tests must not share one core
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=+sbwt none +sbwtdcpu none +sbwtdio none", // nor spin while idle
		"RABBITMQ_CTL_ERL_ARGS=-kernel inet_dist_use_interface {127,0,0,1}",
		"RUNNING_UNDER_SYSTEMD=true", // the script becomes the node, so that signals reach it
	}
	// Left to itself, the node would start epmd as a daemon that outlives it.
	epmd := launch(tb, s.command(filepath.Join(erlangBin, "epmd")), listening(epmdPort))
	tb.Cleanup(func() {
		s.node.kill()
		epmd.kill()
	})
	s.Start(tb)
	return s
}

// Start starts a stopped node on the same ports and data, and waits until it listens.
func (s *RabbitMQServer) Start(tb testing.TB) {
	tb.Helper()
	if s.node == nil {
		s.node = launch(tb, s.command(filepath.Join(s.scripts, "rabbitmq-server")), func() error {
			return errors.Join(listening(s.port)(), listening(s.tlsPort)())
		})
	}
}

// Stop shuts the node down in good order, and waits until it has gone.
func (s *RabbitMQServer) Stop(tb testing.TB) {
	tb.Helper()
	if s.node == nil {
		return
	}
	if err := s.node.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		tb.Fatal(err)
	}
	select {
	case <-s.node.exited:
		s.node = nil
	case <-time.After(2 * time.Minute):
		tb.Fatal("rabbitmq-server did not stop")
	}
}

// Ctl runs rabbitmqctl on the node.
func (s *RabbitMQServer) Ctl(tb testing.TB, args ...string) {
	tb.Helper()
	ctl := func(args ...string) ([]byte, error) {
		return s.command(filepath.Join(s.scripts, "rabbitmqctl"), args...).CombinedOutput()
	}
	out, err := ctl(args...)
	if err != nil {
		// A node listens a moment before it takes commands.
		_, _ = ctl("await_startup")
		out, err = ctl(args...)
	}
	if err != nil {
		tb.Fatalf("rabbitmqctl %v: %v\n%s", args, err, out)
	}
}

func (s *RabbitMQServer) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = s.dir
	cmd.Env = s.env
	cmd.SysProcAttr = dieWithTest()
	return cmd
}

func (s *RabbitMQServer) write(tb testing.TB, name string, content []byte) string {
	tb.Helper()
	path := filepath.Join(s.dir, name)
	if err := os.WriteFile(path, content, 0o600); err != nil {
		tb.Fatal(err)
	}
	return path
}
