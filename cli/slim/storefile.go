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
	"slices"
	"strings"
	"time"

	"github.com/subscriber/subscriber/internal/config"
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

// checkNothingStranded fails if the daemon's default store is new, while
// another default store holds unfinished work of its queues or recipes.
func (in *invocation) checkNothingStranded(ctx context.Context, b *backEnds, recipes []string) error {
	isNew := b.lacksFile() || !missing(b.storeFile+unadoptedSuffix)
	if !in.config.Store.IsDefault() || b.storeErr != nil || !isNew {
		return nil
	}
	dir := filepath.Dir(b.storeFile)
	entries, _ := os.ReadDir(dir) // a directory that is not there holds no store
	for _, entry := range entries {
		other := filepath.Join(dir, entry.Name())
		name := defaultStoreName.FindStringSubmatch(entry.Name())
		if name == nil || other == b.storeFile {
			continue
		}
		sameQueue := slices.ContainsFunc(in.config.Requests, func(q config.Queue) bool { return stem(filepath.Base(q.Name())) == name[1] })
		if !sameQueue && len(recipes) == 0 {
			continue
		}
		theirs, messages, err := in.linked.Unfinished(ctx, other)
		if err != nil {
			in.log.Warn("cannot tell whether another store holds this config's work", "path", other, "error", err)
			continue
		}
		var work string
		if i := slices.IndexFunc(theirs, func(r string) bool { return slices.Contains(recipes, r) }); i >= 0 {
			work = fmt.Sprintf("unfinished runs of recipe %q", theirs[i])
		} else if sameQueue && messages {
			work = fmt.Sprintf("messages or dead letters of queue %q", name[1])
		} else {
			continue
		}
		return fmt.Errorf("the default store %s is new, but %s holds %s: the config has moved, or its request queue has changed\n"+
			"To take that work up, set store.path to %[2]q. If it is another daemon's, set store.path to %[1]q", b.storeFile, other, work)
	}
	_ = os.Remove(b.storeFile + unadoptedSuffix) // if it stays, the next start only checks again
	return nil
}
