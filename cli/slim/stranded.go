package slim

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/subscriber/subscriber/internal/config"
)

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
