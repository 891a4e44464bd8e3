package feed

import (
	"encoding/json"
	"errors"

	"github.com/weir/weir/broker"
)

// The reasons why members ignore a command.
var (
	ErrHuge      = errors.New("the command is too large")
	ErrMalformed = errors.New("the command is malformed")
	ErrStale     = errors.New("the command is not newer than the one before it")
)

// maxSeq is the highest number that a command may jump to. It leaves room for later commands after
// one from a faulty sender.
const maxSeq = 1 << 53

// A Command is a *fleet.Command, which this package cannot import.
type Command interface{ Check() error }

// DecodeCommand decodes a note of the command feed into c, or says why members ignore it. lastSeq is
// the number of the last command that was not ignored. Members and fleet.Send both read the feed
// through this function, so a sender can tell whether members will obey its command.
func DecodeCommand(n broker.Note, lastSeq int64, c Command) error {
	if len(n.Body)+len(n.Detail) > broker.MaxNote {
		return ErrHuge
	}
	var head struct {
		Format int   `json:"format"`
		Seq    int64 `json:"seq"`
	}
	if json.Unmarshal(n.Body, &head) != nil || json.Unmarshal(n.Body, c) != nil {
		return ErrMalformed
	}
	switch {
	case head.Format != Format || c.Check() != nil || head.Seq > max(maxSeq, lastSeq+1):
		return ErrMalformed
	case head.Seq <= lastSeq:
		return ErrStale
	default:
		return nil
	}
}
