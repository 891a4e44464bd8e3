// Package commandlog stores a group's commands for good on a broker that expires messages, or lets a
// reader see only so many. A record holds any number of commands, so a new record can be a snapshot
// of all earlier ones, which may then expire. docs/reference/formats.md describes the records.
package commandlog

import (
	"crypto/rand"
	"encoding/json"

	"github.com/weir/weir/broker"
)

const format = 1

// keptRepairs is for how many of the latest commands a snapshot keeps a repair.
const keptRepairs = 16

type record struct {
	Format int     `json:"format"`
	Notes  []entry `json:"notes"`
}

type entry struct {
	ID   string `json:"id"`
	Body []byte `json:"body"`
}

// A Log holds the commands that have been read, each once. Its zero value is empty.
type Log struct {
	seen    map[string]bool
	entries []entry
}

// Read returns the commands of a record that are new, and whether the record is a snapshot: one that holds every
// command read so far. It is not one when two senders have posted at once. A record that weir did not write counts
// as one empty command, under the broker's id for it.
func (l *Log) Read(id string, value []byte) (fresh []broker.Note, snapshot bool) {
	var r record
	if json.Unmarshal(value, &r) != nil || r.Format != format {
		r.Notes = []entry{{ID: id}}
	}
	if l.seen == nil {
		l.seen = map[string]bool{}
	}
	for _, e := range r.Notes {
		if !l.seen[e.ID] {
			l.seen[e.ID] = true
			l.entries = append(l.entries, e)
			fresh = append(fresh, broker.Note{Body: e.Body})
		}
	}
	snapshot = len(r.Notes) == len(l.entries)
	for i := 0; snapshot && i < len(r.Notes); i++ {
		snapshot = r.Notes[i].ID == l.entries[i].ID
	}
	return fresh, snapshot
}

// Record encodes a snapshot of the log, followed by a new command for each body.
func (l *Log) Record(bodies ...[]byte) []byte {
	r := record{Format: format, Notes: append([]entry{}, l.entries...)}
	for i := range len(r.Notes) - keptRepairs {
		r.Notes[i].Body = withoutRepair(r.Notes[i].Body)
	}
	for _, body := range bodies {
		r.Notes = append(r.Notes, entry{rand.Text(), body})
	}
	value, _ := json.Marshal(r) // it has only text and bytes
	return value
}

// withoutRepair returns a command less its repair, if it has one. A repair is for the processes that ran when it was
// sent, and may carry a message's body. Kept for good, those would make a snapshot too large for the broker.
func withoutRepair(command []byte) []byte {
	var fields map[string]json.RawMessage
	if json.Unmarshal(command, &fields) != nil || fields["repair"] == nil {
		return command
	}
	delete(fields, "repair")
	rest, _ := json.Marshal(fields) // they have just been decoded
	return rest
}
