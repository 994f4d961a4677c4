//go:build unix

package jsonnet_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/subscriber/subscriber/internal/jsonnet"
)

func makeFIFO(t *testing.T, name string) {
	t.Helper()
	if err := syscall.Mkfifo(name, 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestExec(t *testing.T) {
	t.Setenv("KEPT", "kept")
	t.Setenv("LATIN1", "caf\xe9")
	inDir(t, nil)
	check(t, []example{
		{source: `exec('sh', ['-c', 'echo "$0"; echo oops >&2; exit 3', '$KEPT *'])`, want: `{"stdout":"$KEPT *\n","stderr":"oops\n","exit_code":3}`},
		{source: `exec('cat', null)`, want: `{"stdout":"","stderr":"","exit_code":0}`},
		{source: `exec_with_env('sh', ['-c', 'echo $KEPT $NEW'], { NEW: 'new' }).stdout`, want: `"kept new\n"`},
		{source: `exec_with_env('true', [], { 'A=B': '' })`, err: "not a name"},
		{source: `exec('./absent', [])`, err: "no such file"},
		{source: `exec('yes', [])`, err: "the output is larger than the limit"},
		{source: `env('LATIN1')`, err: "LATIN1 is not valid UTF-8"},
	})
}

func TestCancelledCommandIsGoneOnReturn(t *testing.T) {
	inDir(t, map[string]string{config: `exec('sh', ['-c', 'trap "" TERM; echo $$ > pid; exec sleep 20'])`})
	makeFIFO(t, "pid")
	ctx, cancel := context.WithCancel(t.Context())
	pid := make(chan int, 1)
	go func() {
		defer cancel()
		pid <- must(strconv.Atoi(strings.TrimSpace(string(must(os.ReadFile("pid"))))))
	}()
	if _, err := jsonnet.Evaluate(ctx, config); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	if err := syscall.Kill(<-pid, 0); !errors.Is(err, syscall.ESRCH) {
		t.Errorf("the command still runs: %v", err)
	}
}

func TestPipeIsReadOnce(t *testing.T) {
	inDir(t, nil)
	const name, source = `a "pipe"`, `{ a: error 'no', b: file_content(std.thisFile)[:4] }`
	makeFIFO(t, name)
	go func() { _ = os.WriteFile(name, []byte(source), 0) }()
	result, err := jsonnet.Evaluate(t.Context(), name, "a")
	if err != nil {
		t.Fatal(err)
	}
	wantJSON(t, source, result, `{"b":"{ a:"}`)
}

func TestSilentPipe(t *testing.T) {
	inDir(t, nil)
	makeFIFO(t, "pipe")
	wantInterrupted(t, `file_content('pipe')`) // blocks in open
	writer := must(os.OpenFile("pipe", os.O_RDWR, 0))
	defer writer.Close()
	wantInterrupted(t, `sha256_file('pipe')`) // blocks in read
	wantInterrupted(t, `import 'pipe'`)
}

func TestPortListening(t *testing.T) {
	inDir(t, nil)
	tcp := must(net.Listen("tcp", "127.0.0.1:0"))
	defer tcp.Close()
	udp := must(net.ListenPacket("udp", "127.0.0.1:0"))
	defer udp.Close()
	client := must(net.Dial("tcp", tcp.Addr().String()))
	defer client.Close()
	ex := example{
		source: fmt.Sprintf(`[net_port_listening('TCP', %d), net_port_listening('udp', '%d'), net_port_listening('tcp', %d)]`,
			tcp.Addr().(*net.TCPAddr).Port, udp.LocalAddr().(*net.UDPAddr).Port, client.LocalAddr().(*net.TCPAddr).Port),
		want: `[true,true,false]`,
	}
	if runtime.GOOS != "linux" {
		ex.err = "only on Linux"
	}
	check(t, []example{ex})
}
