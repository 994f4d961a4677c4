package sqlite

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/ncruces/go-sqlite3"

	"github.com/subscriber/subscriber/internal/storequeue"
)

// Unfinished tells what work a file of any format holds, without changing,
// migrating or creating it. It returns the recipes that have a run which is
// running, waiting or dead, and whether there is any message or dead letter.
func Unfinished(ctx context.Context, path string) (recipes []string, messages bool, err error) {
	c, err := connectReadOnly(ctx, path)
	if err != nil {
		return nil, false, fmt.Errorf("sqlite %s: %w", path, err)
	}
	defer c.close()
	c.sql(`BEGIN`).run()
	// Both formats have the columns that matter here, and an index that begins with them.
	type source struct{ table, state string }
	sources := map[format][]source{
		format1:   {{"records", "state"}},
		migrating: {{"unmigrated", "state"}, {"items", "listed"}},
		format2:   {{"items", "listed"}},
	}
	for _, s := range sources[c.format()] {
		listed := fmt.Sprintf(`FROM %s WHERE %[2]s != '' AND kind = ? AND %[2]s IN ('running', 'waiting', 'dead')`, s.table, s.state)
		for row := range c.sql(`SELECT DISTINCT name ` + listed).text("run").rows {
			recipes = append(recipes, row.ColumnText(0))
		}
		messages = messages || c.sql(`SELECT 1 `+listed).text("letter").number() != 0
		for _, prefix := range []string{storequeue.Prefix, "backlog:"} {
			queued := c.sql(`SELECT 1 FROM ` + s.table + ` WHERE queue != '' AND queue >= ? AND queue < ?`)
			messages = messages || queued.text(prefix).text(afterPrefix(prefix)).number() != 0
		}
	}
	if err := c.finish(); err != nil {
		return nil, false, fmt.Errorf("sqlite %s: %w", path, err)
	}
	slices.Sort(recipes)
	return slices.Compact(recipes), messages, nil
}

func connectReadOnly(ctx context.Context, path string) (*conn, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return nil, err
	}
	uri := fileURI(path)
	if _, err := os.Stat(path + "-wal"); errors.Is(err, fs.ErrNotExist) {
		uri += "&immutable=1" // nobody has it open, and SQLite would leave side files behind
	}
	return newConn(ctx, uri, sqlite3.OPEN_READONLY)
}
