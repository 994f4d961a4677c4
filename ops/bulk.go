package ops

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"

	"github.com/subscriber/subscriber/internal/deadlist"
)

// A bulkPage asks whether to resend or purge all that a filter matches.
type bulkPage struct {
	Action    deadlist.Action
	Filter    url.Values
	Selection deadlist.Selection
	// Until is sent back with the count. Together they name the entries that were counted, to any replica.
	Until string
	List  string
}

func (d *dashboard) confirmBulk(r *http.Request, f *frame) (bulkPage, error) {
	f.Title = "Confirm"
	f.Section = "dead"
	query := r.URL.Query()
	action, err := actionOf(query)
	if err != nil {
		return bulkPage{}, err
	}
	filter, err := deadFilter(query)
	if err != nil {
		return bulkPage{}, err
	}
	selection, err := d.dead.Select(r.Context(), filter)
	fields := filterQuery(filter)
	return bulkPage{Action: action, Filter: fields, Selection: selection, Until: formatPosition(selection.Until), List: "dead?" + fields.Encode()}, err
}

func (d *dashboard) startBulk(r *http.Request, log *slog.Logger) (outcome, error) {
	action, err := actionOf(r.PostForm)
	if err != nil {
		return outcome{}, err
	}
	filter, err := deadFilter(r.PostForm)
	if err != nil {
		return outcome{}, err
	}
	filter.Before = parsePosition(r.PostForm.Get("until"))
	confirmed, err := strconv.Atoi(r.PostForm.Get("count"))
	if err != nil || filter.Before == nil {
		return outcome{}, fmt.Errorf("%w: it confirms no count of dead letters", errBadForm)
	}
	selection, err := d.dead.Select(r.Context(), filter)
	if err != nil {
		return outcome{}, err
	}
	query := filterQuery(filter)
	if selection.Len() > confirmed { // a write that began before the count was committed after it
		query.Set("action", string(action))
		return outcome{location: "bulk?" + query.Encode(), notice: "Nothing was done, since more dead letters match than you confirmed."}, nil
	}
	t, err := d.startTask(log.With("filter", query.Encode()), action, selection, "dead?"+query.Encode())
	if err != nil {
		return outcome{}, err
	}
	return outcome{location: t.link()}, nil
}
