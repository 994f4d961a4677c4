package slim

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/internal/wake"
)

// unadoptedSuffix names an empty file beside a default store that send or start
// has created, and that no daemon has run on yet.
const unadoptedSuffix = ".new"

// defaultStoreName matches the default store of any config. Its group is the stem.
var defaultStoreName = regexp.MustCompile(`^(.*)-[0-9a-f]{12}\.db$`)

// storePath names the default file for the first request queue, or without one for the config file.
func (in *invocation) storePath() (string, error) {
	c := in.config
	if c.Store.Path != "" {
		return c.Store.Path, nil
	}
	if c.Request.Present() {
		return defaultStore(filepath.Base(c.Request.Name()), in.identity(c.queues()[0]))
	}
	path, err := filepath.Abs(in.flags.configPath)
	if err != nil {
		return "", err
	}
	return defaultStore(strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)), path)
}

func defaultStore(name, identity string) (string, error) {
	return statePath(fmt.Sprintf("%s-%.12s.db", stem(name), text.Digest(identity)))
}

// stem returns the part of a default store's file name that is made from a queue's or a config's name.
func stem(name string) string {
	return fmt.Sprintf("%.64s", strings.ReplaceAll(url.QueryEscape(name), "%", "_"))
}

func statePath(file string) (string, error) {
	if dirs := filepath.SplitList(os.Getenv("STATE_DIRECTORY")); len(dirs) > 0 {
		return filepath.Join(dirs[0], file), nil
	}
	base := os.Getenv("XDG_STATE_HOME")
	if base == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", errors.New("there is no directory for the store: set store.path, $STATE_DIRECTORY or $HOME")
		}
		base = filepath.Join(home, ".local", "state")
	}
	return filepath.Join(base, "simplemq-subscriber", file), nil
}

func missing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func absolute(path string) string {
	if full, err := filepath.Abs(path); err == nil {
		return full
	}
	return path
}

// lacksFile reports whether using the store would create its file.
func (b *backEnds) lacksFile() bool { return b.storeFile != "" && missing(b.storeFile) }

// requireStore fails unless the store is there: a new, empty one would answer that all is well.
func (b *backEnds) requireStore(ctx context.Context) error {
	// A daemon that was started a moment ago is about to create it.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for b.lacksFile() {
		if !wake.Sleep(ctx, 50*time.Millisecond) {
			return fmt.Errorf("there is no store at %s; run this as the daemon's user, with its config, working directory and $STATE_DIRECTORY, or set store.path", absolute(b.storeFile))
		}
	}
	return b.storeErr
}

// createStore creates the store's file for send or start, if it is missing, and says where.
func (in *invocation) createStore(ctx context.Context, b *backEnds) error {
	if !b.lacksFile() {
		return b.storeErr
	}
	if in.config.Store.IsDefault() {
		if err := os.MkdirAll(filepath.Dir(b.storeFile), 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(b.storeFile+unadoptedSuffix, nil, 0o600); err != nil {
			return err
		}
	}
	if _, err := b.store.Get(ctx); err != nil {
		return err
	}
	in.notef("created a new store at %s; only a daemon that uses this file will see the work", absolute(b.storeFile))
	return nil
}
