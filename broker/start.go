package broker

import "time"

// Start is where a group with no position begins on a log. The zero value is
// the earliest message.
type Start struct {
	From Origin
	Time time.Time // for FromTime
}

// An Origin is one of the ways to choose a Start.
type Origin int

// The origins.
const (
	FromEarliest Origin = iota // the oldest message that is kept
	FromLatest                 // only messages that arrive from now on
	FromTime                   // the first message stamped at or after Start.Time
	FromNone                   // refuse to start
)

func (s Start) String() string {
	if s.From == FromTime {
		return s.Time.Format(time.RFC3339)
	}
	return map[Origin]string{FromEarliest: "earliest", FromLatest: "latest", FromNone: "none"}[s.From]
}
