package cli_test

import (
	"os/exec"
	"testing"

	"github.com/subscriber/subscriber/internal/expect"
)

func TestASlimProgramLinksOnlyItsBackEnds(t *testing.T) {
	imports, err := exec.Command("go", "list", "-deps", "./slim", "./withpostgres").Output()
	expect.NoError(t, err)
	expect.Contains(t, string(imports), "jackc/pgx")
	expect.Lacks(t, string(imports), "cloud.google.com", "google.golang.org/grpc", "go-sqlite3", "amqp091", "simplemq-api-go", "exporters/otlp")
}
