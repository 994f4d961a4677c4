//go:build unix

package docs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/subscriber/subscriber/cli"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/jsonnet"
	"github.com/subscriber/subscriber/internal/testenv"
)

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	expect.NoError(t, err)
	return string(data)
}

func pages(t *testing.T) []string {
	all, err := filepath.Glob("*.md")
	expect.NoError(t, err)
	return append(all, "../README.md", "../CHANGELOG.md")
}

// blocks visits the code blocks of a language, and wants there to be some.
func blocks(t *testing.T, language string, visit func(page, code string)) {
	found := 0
	for _, page := range pages(t) {
		for _, block := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```").FindAllStringSubmatch(read(t, page), -1) {
			found++
			visit(page, block[1])
		}
	}
	expect.Between(t, language+" blocks", found, 5, 100)
}

func TestConfigsAreValid(t *testing.T) {
	for _, name := range []string{"KEY", "REQUEST_API_KEY", "RESPONSE_API_KEY", "TOKEN"} {
		t.Setenv(name, "value")
	}
	t.Setenv("STRIPE_SECRET", "whsec_dGVzdA==")
	t.Setenv("AMQP_URL", "amqp://127.0.0.1/")
	t.Setenv("DATABASE_URL", "postgres://127.0.0.1/jobs")
	t.Setenv("RABBITMQ_URL", "amqps://127.0.0.1/")
	path := filepath.Join(t.TempDir(), "config.jsonnet")
	blocks(t, "jsonnet", func(page, code string) {
		expect.NoError(t, os.WriteFile(path, []byte(code), 0o600))
		_, err := cli.Load(t.Context(), path)
		if page == "jsonnet.md" { // it is about expressions
			_, err = jsonnet.Evaluate(t.Context(), path)
		}
		expect.Equal(t, page, err, nil)
	})
	for _, pattern := range []string{"../examples/*.jsonnet", "../examples/*/*.jsonnet", "../packaging/*/*.jsonnet"} {
		examples, _ := filepath.Glob(pattern)
		for _, example := range examples {
			_, err := cli.Load(t.Context(), example)
			expect.Equal(t, example, err, nil)
		}
	}
}

func TestGoCodeCompiles(t *testing.T) {
	squeeze := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	var compiled strings.Builder
	expect.NoError(t, filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".go") {
			compiled.WriteString(squeeze(read(t, path)))
		}
		return err
	}))
	blocks(t, "go", func(page, code string) {
		if !strings.HasPrefix(code, "package main") {
			expect.Equal(t, "in a Go file, from "+page+":\n"+code, strings.Contains(compiled.String(), squeeze(code)), true)
			return
		}
		dir := t.TempDir()
		expect.NoError(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(code), 0o600))
		program := exec.Command(build(t, dir, filepath.Join(dir, "main.go")))
		program.Dir = dir
		output, err := program.Output()
		expect.NoError(t, err)
		expect.Equal(t, "output", string(output), "HELLO\n")
	})
}

func build(t *testing.T, dir, source string) (binary string) {
	binary = filepath.Join(dir, strings.TrimSuffix(filepath.Base(source), ".go"))
	if output, err := exec.Command("go", "build", "-o", binary, source).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return binary
}

// The commands run in a copy of examples/, on a free port. In their output, "…" stands for anything.
func TestCommandsWorkAsWritten(t *testing.T) {
	dir, port := t.TempDir(), fmt.Sprint(testenv.FreePort(t))
	expect.NoError(t, os.CopyFS(filepath.Join(dir, "examples"), os.DirFS("../examples")))
	local := filepath.Join(dir, "examples/local.jsonnet")
	expect.NoError(t, os.WriteFile(local, []byte(strings.ReplaceAll(read(t, local), "18080", port)), 0o600))
	adapt := strings.NewReplacer("18080", port,
		"go run ./cmd/simplemq-subscriber", build(t, dir, "../cmd/simplemq-subscriber"),
		"go run ./examples/process-order-go", build(t, dir, "../examples/process-order-go"))

	blocks(t, "console", func(_, code string) {
		for _, exchange := range strings.Split("\n"+code, "\n$ ")[1:] {
			line, want, _ := strings.Cut(exchange, "\n")
			if strings.Contains(line, "payment-webhook/demo.sh") && !installed(t, "curl", "openssl") {
				continue
			}
			daemon := regexp.MustCompile(`^simplemq-subscriber (serve|run) `).MatchString(line)
			cmd := exec.Command("sh", "-c", map[bool]string{true: "exec "}[daemon]+adapt.Replace(line))
			cmd.Dir = dir
			cmd.Env = []string{"HOME=" + dir, "PATH=" + dir + ":" + os.Getenv("PATH"), fmt.Sprint("PORT=", testenv.FreePort(t))}
			cmd.Stderr = t.Output()
			if daemon {
				expect.NoError(t, cmd.Start())
				t.Cleanup(func() { expect.NoError(t, errors.Join(cmd.Process.Signal(os.Interrupt), cmd.Wait())) })
				continue
			}
			got, err := cmd.Output()
			pattern := strings.NewReplacer("…\n", "(?s:.*)", "…", ".*").Replace(regexp.QuoteMeta(strings.TrimSpace(want)))
			if err != nil || !regexp.MustCompile("^"+pattern+"$").MatchString(strings.TrimSpace(string(got))) {
				t.Errorf("%s: %v\n got %s\nwant %s", line, err, got, want)
			}
		}
	})
}

// installed reports whether the programs are there. In CI they must be.
func installed(t *testing.T, programs ...string) bool {
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			t.Logf("a command is left out: %v", err)
			expect.Equal(t, "CI without "+program, os.Getenv("CI") == "true", false)
			return false
		}
	}
	return true
}

func TestLinksLeadSomewhere(t *testing.T) {
	codeBlock := regexp.MustCompile("(?ms)^```.*?^```") // in Go, f[T](x) looks like a link
	for _, page := range pages(t) {
		prose := codeBlock.ReplaceAllString(read(t, page), "")
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)#?([^):]*)\)`).FindAllStringSubmatch(prose, -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if link[2] != "" && !slices.Contains(anchors(read(t, target)), link[2]) {
				t.Errorf("%s: %s has no heading for #%s", page, target, link[2])
			}
		}
	}
}

// anchors returns the headings of a page as links name them.
func anchors(page string) (all []string) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(page, -1) {
		all = append(all, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return all
}
