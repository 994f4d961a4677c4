package testenv

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"
)

// PubSub starts Google's Pub/Sub emulator and returns its host:port. The jar is
// $PUBSUB_EMULATOR_JAR, or else the one installed beside gcloud.
func PubSub(tb testing.TB) string {
	tb.Helper()
	jar := pubSubJar()
	if jar == "" {
		Missing(tb, "the Pub/Sub emulator (google-cloud-cli-pubsub-emulator)")
	}
	if _, err := exec.LookPath("java"); err != nil {
		Missing(tb, "java")
	}
	log, err := os.Create(filepath.Join(tb.TempDir(), "emulator.log"))
	if err != nil {
		tb.Fatal(err)
	}
	defer log.Close()

	port := strconv.Itoa(FreePort(tb))
	// The JVM options trade peak speed for a quick start.
	cmd := exec.Command("java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-jar", jar, "--host=127.0.0.1", "--port="+port)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		tb.Fatal(err)
	}
	running, exited := context.WithCancel(context.Background())
	go func() { _ = cmd.Wait(); exited() }()
	tb.Cleanup(func() { _ = cmd.Process.Kill(); <-running.Done() })

	addr := net.JoinHostPort("127.0.0.1", port)
	for deadline := time.Now().Add(2 * time.Minute); running.Err() == nil && time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if conn, err := net.Dial("tcp", addr); err == nil {
			conn.Close()
			return addr
		}
	}
	output, _ := os.ReadFile(log.Name())
	tb.Fatalf("the Pub/Sub emulator did not start:\n%s", output)
	return ""
}

func pubSubJar() string {
	if jar := os.Getenv("PUBSUB_EMULATOR_JAR"); jar != "" {
		return jar
	}
	gcloud, err := exec.LookPath("gcloud")
	if err != nil {
		return ""
	}
	if gcloud, err = filepath.EvalSymlinks(gcloud); err != nil {
		return ""
	}
	jars, _ := filepath.Glob(filepath.Join(filepath.Dir(gcloud), "..", "platform", "pubsub-emulator", "lib", "cloud-pubsub-emulator-*.jar"))
	if len(jars) == 0 {
		return ""
	}
	return jars[0]
}
