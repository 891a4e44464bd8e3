package rabbitmq

import (
	"cmp"
	"encoding/json"
	"time"
)

const (
	lockFormat = 2

	// stateInterval is how often the holder of an ordered queue stores its state.
	stateInterval = 10 * time.Second
)

// A lockState is what the holder of a lock tells the next. docs/reference/formats.md describes it.
type lockState struct {
	Format int `json:"format"`

	// Epoch rises with each holder, and Serial with each token that one of them stores.
	Epoch  int64 `json:"epoch"`
	Serial int64 `json:"serial"`

	Marker []byte `json:"marker,omitempty"`

	// Consuming says that an ordered queue may have a consumer of this holder's,
	// Seen when that was last so, and LeaseMS for how long after a proof it starts handlers.
	Consuming bool      `json:"consuming,omitempty"`
	Seen      time.Time `json:"seen,omitzero"`
	LeaseMS   int64     `json:"lease_ms,omitempty"`

	// Lost counts the consumers of earlier holders that went with their nodes, and that the queue still lists.
	Lost int `json:"lost,omitempty"`

	// Prefetch is the holder's for reading the queue directly, and RelayPrefetch the one that it advises for a relay.
	Prefetch      int `json:"prefetch,omitempty"`
	RelayPrefetch int `json:"relay_prefetch,omitempty"`

	// Returns is a dead-letter queue's: how often a letter can go back to it, as measured at Seen.
	Returns int64 `json:"returns,omitempty"`

	// attached says that the part about consuming is this member's own, and not what it found.
	attached bool
}

// lockStateOf returns the zero state for a blank token, and for anything foreign or damaged.
func lockStateOf(body []byte) lockState {
	var s lockState
	if json.Unmarshal(body, &s) != nil || s.Format != lockFormat {
		return lockState{}
	}
	return s
}

// follows reports whether s is newer than other.
func (s lockState) follows(other lockState) bool {
	return cmp.Or(cmp.Compare(s.Epoch, other.Epoch), cmp.Compare(s.Serial, other.Serial)) > 0
}

// successor is the state with which the next holder begins. The clock makes its epoch rise even where a token was lost.
func (s lockState) successor(now time.Time) lockState {
	s.Format = lockFormat
	s.Epoch = max(s.Epoch+1, now.UnixMilli())
	s.Serial = 0
	return s
}

// next returns the body of a new token.
func (s *lockState) next(now time.Time) []byte {
	s.Serial++
	if s.attached {
		s.Seen = now.UTC()
	}
	body, _ := json.Marshal(s) // it has nothing that JSON lacks
	return body
}

// priority returns the priority of the holder's consumers. It is above that of every earlier holder's, so a lost
// consumer that comes back gets no message while the holder has room for it. Other programs have 0.
func (s lockState) priority() int64 { return s.Epoch }
