package flow

import (
	"strconv"
	"strings"

	"github.com/subscriber/subscriber/internal/text"
)

// A Family is the children of one call.
type Family struct {
	Label  string `json:"step"`
	Recipe string `json:"recipe"`
	Total  int    `json:"total"`
	// Reach bounds the indexes of the children that exist, if the fan-out was cut short.
	Reach int  `json:"reach,omitzero"`
	Undo  bool `json:"undo,omitzero"` // one of them has had something to undo
}

// FamilyOf returns the children of a call, or nil.
func (r *Run) FamilyOf(label string) *Family {
	for i := range r.Families {
		if r.Families[i].Label == label {
			return &r.Families[i]
		}
	}
	return nil
}

// FamilyID names the runs that a call has started. Their own IDs add their index to it.
func (r *Run) FamilyID(label string) string {
	id := r.ID
	if len(id) > 2*MaxID { // so that any depth fits
		id = "~" + text.Digest(id)
	}
	return id + "/" + label
}

// ChildID returns the ID of a family's child.
func ChildID(family string, index int) string { return family + "/" + strconv.Itoa(index) }

// familyByID returns the children that have this family ID, or nil.
func (r *Run) familyByID(id string) *Family {
	label, _ := strings.CutPrefix(id, r.FamilyID(""))
	return r.FamilyOf(label)
}

// waitsFor reports whether the family is the one that the run is at.
func (r *Run) waitsFor(family string) bool {
	return r.Fanout != nil && r.FamilyID(r.Fanout.Label) == family
}

// Stops reports whether the run wants the family's children to stop. decided is
// false if it is going forward, so that its own parent has the say.
func (r *Run) Stops(family string) (stops, decided bool) {
	switch {
	case r.State == Cancelled || r.State == Failed, r.Abandoned && r.waitsFor(family):
		return true, true
	case r.Ending == "":
		return false, false
	}
	startedByUndo := r.Phase != Forward && r.waitsFor(family) && !r.Fanout.Stopping
	return !startedByUndo, true
}
