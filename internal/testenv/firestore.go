package testenv

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"
)

// Firestore starts Google's emulator, which lasts until the test ends, and
// returns its host:port. FIRESTORE_EMULATOR_JAR says where it is, if gcloud does not have it.
func Firestore(tb testing.TB) string {
	tb.Helper()
	jar := firestoreJar(tb)
	java, err := exec.LookPath("java")
	if err != nil {
		Missing(tb, "Java")
	}
	log, err := os.Create(filepath.Join(tb.TempDir(), "log"))
	if err != nil {
		tb.Fatal(err)
	}
	defer log.Close()
	port := strconv.Itoa(FreePort(tb))
	cmd := exec.Command(java, "-Duser.language=en", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", jar,
		"com.google.cloud.datastore.emulator.firestore.CloudFirestore", "--host=127.0.0.1", "--port="+port)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		tb.Fatal(err)
	}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // the log has the cause
		close(exited)
	}()
	tb.Cleanup(func() {
		_ = cmd.Process.Kill() // fails only if it has ended
		<-exited
	})
	address := "127.0.0.1:" + port
	for timeout := time.After(2 * time.Minute); ; {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			conn.Close()
			return address
		}
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-exited:
		case <-timeout:
		}
		out, _ := os.ReadFile(log.Name())
		tb.Fatalf("the Firestore emulator did not start: %v\n%s", err, out)
	}
}

func firestoreJar(tb testing.TB) string {
	tb.Helper()
	if jar := os.Getenv("FIRESTORE_EMULATOR_JAR"); jar != "" {
		return jar
	}
	sdks := []string{"/usr/lib/google-cloud-sdk"}
	if gcloud, err := exec.LookPath("gcloud"); err == nil {
		if gcloud, err = filepath.EvalSymlinks(gcloud); err == nil {
			sdks = append(sdks, filepath.Dir(filepath.Dir(gcloud)))
		}
	}
	for _, sdk := range sdks {
		jar := filepath.Join(sdk, "platform", "cloud-firestore-emulator", "cloud-firestore-emulator.jar")
		if _, err := os.Stat(jar); err == nil {
			return jar
		}
	}
	Missing(tb, "the Firestore emulator")
	return ""
}
