package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
)

// Firestore starts Google's emulator, which lasts until the test ends, and
// returns its host:port. FIRESTORE_EMULATOR_JAR says where it is, if gcloud does not have it.
func Firestore(tb testing.TB) string {
	tb.Helper()
	jar := emulatorJar(tb, "FIRESTORE_EMULATOR_JAR", "cloud-firestore-emulator/cloud-firestore-emulator.jar")
	return emulator(tb, "-cp", jar, "com.google.cloud.datastore.emulator.firestore.CloudFirestore")
}

// PubSub is like Firestore, with PUBSUB_EMULATOR_JAR.
func PubSub(tb testing.TB) string {
	tb.Helper()
	return emulator(tb, "-jar", emulatorJar(tb, "PUBSUB_EMULATOR_JAR", "pubsub-emulator/lib/cloud-pubsub-emulator-*.jar"))
}

func emulator(tb testing.TB, args ...string) string {
	tb.Helper()
	port := FreePort(tb)
	quickStart := []string{"-Duser.language=en", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"}
	cmd := exec.Command(Program(tb, "java"), slices.Concat(quickStart, args, []string{"--host=127.0.0.1", fmt.Sprint("--port=", port)})...)
	cmd.SysProcAttr = dieWithTest()
	tb.Cleanup(launch(tb, cmd, listening(port)).kill)
	return fmt.Sprint("127.0.0.1:", port)
}

func emulatorJar(tb testing.TB, variable, pattern string) string {
	tb.Helper()
	if jar := os.Getenv(variable); jar != "" {
		return jar
	}
	sdks := []string{"/usr/lib/google-cloud-sdk"}
	if gcloud, err := exec.LookPath("gcloud"); err == nil {
		if gcloud, err := filepath.EvalSymlinks(gcloud); err == nil {
			sdks = append(sdks, filepath.Dir(filepath.Dir(gcloud)))
		}
	}
	for _, sdk := range sdks {
		if jars, _ := filepath.Glob(filepath.Join(sdk, "platform", pattern)); len(jars) > 0 {
			return jars[0]
		}
	}
	Missing(tb, "Google's "+pattern)
	return ""
}
