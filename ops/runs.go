package ops

import (
	"context"
	"fmt"
	"iter"
	"net/http"
	"strings"

	"github.com/subscriber/subscriber/internal/deadlist"
	"github.com/subscriber/subscriber/internal/search"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/recipe"
)

type runsPage struct {
	Filter  recipe.Filter
	Recipes []string
	Runs    []recipe.Status
	Total   string // "" if only a search to the end could tell
	Pager   pager
}

func (d *dashboard) runs(r *http.Request, f *frame) (runsPage, error) {
	f.Title = "Runs"
	f.Section = "runs"
	query, engine := r.URL.Query(), d.config.Engine
	page := runsPage{Recipes: engine.Recipes()}
	page.Filter = recipe.Filter{
		Recipe: spellingIn(page.Recipes, strings.TrimSpace(query.Get("recipe"))),
		State:  recipe.State(query.Get("state")),
		Family: query.Get("family"),
		Search: strings.TrimSpace(query.Get("search")),
		Brief:  true,
	}
	if err := search.Check(page.Filter.Search); err != nil {
		return page, fmt.Errorf("%w: %w", errBadForm, err)
	}
	if !storeio.Storable(page.Filter.Recipe) || !storeio.Storable(page.Filter.Family) {
		return page, fmt.Errorf("%w: no run can have such a recipe or parent", errBadForm)
	}
	filter := page.Filter
	if start := pageStart(query); start != nil {
		filter.Before = &recipe.Status{ID: start.ID, Changed: start.Time}
	}
	list := func(ctx context.Context) iter.Seq2[recipe.Status, error] { return engine.List(ctx, filter) }
	position := func(s recipe.Status) deadlist.Position { return deadlist.Position{Time: s.Changed, ID: s.ID} }
	var err error
	page.Runs, page.Pager, err = readPage(r.Context(), query, list, position)
	switch {
	case err != nil:
	case page.Pager.only():
		page.Total = counted(len(page.Runs), "run")
	case filter.Search == "":
		var n int
		n, err = engine.Count(r.Context(), page.Filter, countLimit)
		page.Total = atLeast(n, countLimit, "run")
	}
	return page, err
}

// spellingIn returns the name that differs from typed in letter case at most, or else typed.
func spellingIn(names []string, typed string) string {
	found := typed
	for _, name := range names {
		if name == typed {
			return name
		}
		if strings.EqualFold(name, typed) {
			found = name
		}
	}
	return found
}
