// Package feed reads the feeds of a group's control plane. It has what packages fleet and member both need.
package feed

import (
	"context"

	"github.com/weir/weir/broker"
)

// Format is the version of a heartbeat's detail, a report, a summary and a command.
// docs/reference/formats.md describes them.
const Format = 1

// A Reader is a broker.Reader that is made of two functions.
type Reader struct {
	OnNote    func(broker.Note)
	OnCurrent func()
}

// Note calls OnNote.
func (r Reader) Note(n broker.Note) { r.OnNote(n) }

// Current calls OnCurrent.
func (r Reader) Current() { r.OnCurrent() }

// ReadStored calls each for the notes that a feed holds now, and then returns.
func ReadStored(ctx context.Context, control broker.Control, feed broker.Feed, each func(broker.Note)) error {
	reading, stop := context.WithCancel(ctx)
	defer stop()
	err := control.Follow(reading, feed, 0, Reader{OnNote: each, OnCurrent: stop})
	if reading.Err() != nil {
		return ctx.Err()
	}
	return err
}
