package command

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

var shells = []string{"sh", "bash", "dash", "ash", "ksh", "zsh"}

// Check reports why a program cannot run in a directory, and what to do about it.
func Check(argv []string, dir string) error {
	if len(argv) == 0 {
		return errors.New("the command is empty")
	}
	if dir != "" {
		info, err := os.Stat(dir)
		if err != nil {
			return fmt.Errorf("dir: %w", err)
		}
		if !info.IsDir() {
			return fmt.Errorf("dir: %s is not a directory", dir)
		}
	}
	program := argv[0]
	if filepath.Base(program) != program {
		program = within(dir, program)
	}
	program, err := exec.LookPath(program)
	if err != nil {
		return fmt.Errorf("command: %w%s", err, lookupHint(argv, dir, err))
	}
	if runtime.GOOS == "windows" {
		return nil
	}
	if err := checkScript(program, dir); err != nil {
		return fmt.Errorf("command: %w", err)
	}
	if len(argv) > 1 && slices.Contains(shells, filepath.Base(program)) && !strings.HasPrefix(argv[1], "-") {
		script := within(dir, argv[1])
		if line, _ := firstLine(script); strings.HasSuffix(line, "\r") {
			return fmt.Errorf("command: %w", crlfError(script))
		}
	}
	return nil
}

// within returns a file's path from dir. Unlike [filepath.Join] it keeps a leading "./",
// which tells a path from a name to search for.
func within(dir, file string) string {
	if dir == "" || filepath.IsAbs(file) {
		return file
	}
	return dir + string(filepath.Separator) + file
}

// lookupHint returns what to do about a program that was not found, to follow the error, or "".
func lookupHint(argv []string, dir string, err error) string {
	program := argv[0]
	_, errHere := os.Stat(within(dir, program))
	switch words := strings.Fields(program); {
	case errHere == nil && errors.Is(err, fs.ErrPermission):
		return "; make it executable with chmod +x"
	case errHere == nil && errors.Is(err, exec.ErrNotFound):
		return fmt.Sprintf("; for the file in the working directory, write './%s'", program)
	case len(words) > 1 && strings.ContainsAny(program, "|&;<>$*'\""):
		return fmt.Sprintf("; no shell is involved, so write ['sh', '-c', %q]", program)
	case len(words) > 1:
		return fmt.Sprintf("; no shell splits it, so give each word by itself: ['%s']", strings.Join(slices.Concat(words, argv[1:]), "', '"))
	}
	return ""
}

// checkScript finds the faults that the system reports only as "no such file" or "exec format error".
func checkScript(file, dir string) error {
	line, isText := firstLine(file)
	interpreter, hasShebang := strings.CutPrefix(line, "#!")
	words := strings.Fields(interpreter)
	switch {
	case !isText:
		return nil
	case strings.HasPrefix(line, "\ufeff#!"):
		return fmt.Errorf("%s has a byte-order mark before its #! line; save it as UTF-8 without one", file)
	case !hasShebang || len(words) == 0:
		return fmt.Errorf("%s has no #! (shebang) line to name its interpreter; begin it with one, such as #!/bin/sh", file)
	case strings.HasSuffix(line, "\r") && !strings.Contains(line, "perl -"): // perl takes the CR for the end of its options
		return crlfError(file)
	}
	if _, err := os.Stat(within(dir, words[0])); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s names the interpreter %s, which does not exist; install it, or correct the #! line", file, words[0])
	}
	return nil
}

func crlfError(file string) error {
	return fmt.Errorf("%s has Windows line ends (CRLF); save it with LF, or run dos2unix on it", file)
}

// firstLine returns the start of a regular file, up to its first line feed, if that file is text.
func firstLine(file string) (line string, isText bool) {
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
		return "", false
	}
	f, err := os.Open(file)
	if err != nil {
		return "", false
	}
	defer f.Close()
	head, err := io.ReadAll(io.LimitReader(f, 512))
	if err != nil || bytes.IndexByte(head, 0) >= 0 {
		return "", false
	}
	line, _, _ = strings.Cut(string(head), "\n")
	return line, true
}
