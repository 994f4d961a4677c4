//go:build unix

package cli_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/cli"
	"github.com/subscriber/subscriber/cli/slim"
	"github.com/subscriber/subscriber/cli/withsqlite"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/recipe"
)

// embedding is a Go program that adds to a config file.
var embedding = cli.App{
	Name: "embedding",
	Recipes: []*recipe.Recipe{recipe.New("double", recipe.Step("double", func(_ context.Context, run *recipe.Run[struct{ N int }]) error {
		run.Append(2 * run.Input.N)
		return nil
	}))},
	Handlers: func(s *subscriber.Subscriber, e *recipe.Engine) {
		s.HandleFunc("stubborn", subscriber.Match{"job": "stubborn"}, func(context.Context, *subscriber.Request) (subscriber.Message, error) {
			if err := os.WriteFile("stuck", []byte("yes"), 0o600); err != nil {
				return subscriber.Message{}, err
			}
			select {}
		})
		s.Handle("square", subscriber.Match{"job": "square"}, subscriber.JSON(func(_ context.Context, _ *subscriber.Request, n int) (int, error) {
			return n * n, nil
		}), subscriber.Respond())
		e.Subscribe(s, "double", subscriber.Match{"job": "double"}, subscriber.Respond())
	},
}

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){
		"simplemq-subscriber": cli.App{}.Main, "embedding": embedding.Main,
		"only-sqlite": func() { slim.App{}.Main(withsqlite.BackEnd()) },
	})
}

func TestScripts(t *testing.T) { runScripts(t, "testdata") }

func TestScriptsOnServers(t *testing.T) {
	runScripts(t, "testdata/servers", "DATABASE_URL="+testenv.Postgres(t).Database(t), "AMQP_URL="+testenv.RabbitMQ(t).URL)
}

// With UPDATE_SCRIPTS set, the files that a script compares with are rewritten.
func runScripts(t *testing.T, dir string, env ...string) {
	params := testscript.Params{Dir: dir, UpdateScripts: os.Getenv("UPDATE_SCRIPTS") != ""}
	params.Setup = func(e *testscript.Env) error {
		e.Vars = append(e.Vars, env...)
		e.Setenv("HOME", e.WorkDir)
		e.Setenv("SIMPLEMQ_SUBSCRIBER_CONFIG", "config.jsonnet")
		e.Setenv("ADDRESS", fmt.Sprint("127.0.0.1:", testenv.FreePort(t)))
		e.Setenv("QUEUES", fmt.Sprint("127.0.0.1:", testenv.FreePort(t)))
		return nil
	}
	params.Cmds = map[string]func(*testscript.TestScript, bool, []string){
		"await": await, "http": request, "capture": capture, "exits": exits, "gone": gone, "signal": sendSignal,
	}
	testscript.Run(t, params)
}

func retry(ts *testscript.TestScript, what string, holds func() bool) {
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			ts.Fatalf("waited in vain for %s", what)
		}
	}
}

// await PATTERN COMMAND... repeats a command until its output matches.
func await(ts *testscript.TestScript, _ bool, args []string) {
	retry(ts, args[0], func() bool {
		return ts.Exec(args[1], args[2:]...) == nil && regexp.MustCompile("(?m)"+args[0]).MatchString(ts.ReadFile("stdout"))
	})
}

// http STATUS METHOD PATH [TOKEN [BODY]] repeats a request until it gets the status, and prints the answer.
func request(ts *testscript.TestScript, _ bool, args []string) {
	args = append(args, "", "")
	retry(ts, strings.Join(args, " "), func() bool {
		req, err := http.NewRequest(args[1], "http://"+ts.Getenv("ADDRESS")+args[2], strings.NewReader(args[4]))
		ts.Check(err)
		req.Header.Set("Authorization", "Bearer "+args[3])
		res, err := http.DefaultClient.Do(req)
		if err != nil {
			return false
		}
		defer res.Body.Close()
		if strconv.Itoa(res.StatusCode) != args[0] {
			return false
		}
		_, err = io.Copy(ts.Stdout(), res.Body)
		return err == nil
	})
}

// capture NAME PATTERN sets a variable to the pattern's group in the last output.
func capture(ts *testscript.TestScript, _ bool, args []string) {
	match := regexp.MustCompile("(?m)" + args[1]).FindStringSubmatch(ts.ReadFile("stdout"))
	if match == nil {
		ts.Fatalf("no match for %s", args[1])
	}
	ts.Setenv(args[0], match[1])
}

// exits CODE ARGS... wants the command to exit with the code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	if err := ts.Exec("simplemq-subscriber", args[1:]...); fmt.Sprint(err) != "exit status "+args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
}

// gone FILE waits until the process whose ID is in the file has ended.
func gone(ts *testscript.TestScript, _ bool, args []string) {
	pid := readPID(ts, args[0])
	retry(ts, "the process to end", func() bool { return !testenv.Alive(pid) })
}

// signal NAME FILE signals the process whose ID is in the file.
func sendSignal(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(syscall.Kill(readPID(ts, args[1]), unix.SignalNum("SIG"+args[0])))
}

func readPID(ts *testscript.TestScript, file string) int {
	pid, err := strconv.Atoi(strings.TrimSpace(ts.ReadFile(file)))
	ts.Check(err)
	return pid
}

func writeFile(t *testing.T, path, content string) string {
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
