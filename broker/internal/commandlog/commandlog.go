// Package commandlog keeps a group's commands for good on a broker that keeps messages for a time, or shows
// only so many. A record holds any number of commands, so a newer one can restate the older.
// docs/formats.md describes it.
package commandlog

import (
	"crypto/rand"
	"encoding/json"

	"github.com/weir/weir/broker"
)

const format = 1

type record struct {
	Format int     `json:"format"`
	Notes  []entry `json:"notes"`
}

type entry struct {
	ID   string `json:"id"`
	Body []byte `json:"body"`
}

// A Log is the commands that have been read, each once. Its zero value is empty.
type Log struct {
	seen    map[string]bool
	entries []entry
}

// Read returns the commands of a record that are new, and whether the record restates all that came before
// it. A record that is not weir's counts as one empty command, under the id that the broker has for it.
func (l *Log) Read(id string, value []byte) (fresh []broker.Note, whole bool) {
	var r record
	if json.Unmarshal(value, &r) != nil || r.Format != format {
		r.Notes = []entry{{ID: id}}
	}
	if l.seen == nil {
		l.seen = map[string]bool{}
	}
	for _, e := range r.Notes {
		if !l.seen[e.ID] {
			l.seen[e.ID], l.entries, fresh = true, append(l.entries, e), append(fresh, broker.Note{Body: e.Body})
		}
	}
	whole = len(r.Notes) == len(l.entries)
	for i := 0; whole && i < len(r.Notes); i++ {
		whole = r.Notes[i].ID == l.entries[i].ID
	}
	return fresh, whole
}

// Record restates what has been read, and adds a command for each body.
func (l *Log) Record(bodies ...[]byte) []byte {
	r := record{Format: format, Notes: append([]entry{}, l.entries...)}
	for _, body := range bodies {
		r.Notes = append(r.Notes, entry{rand.Text(), body})
	}
	value, _ := json.Marshal(r) // it has only text and bytes
	return value
}
