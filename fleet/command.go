package fleet

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/member/feed"
)

// A Command changes a group's members, or one. It holds until a later one changes
// the same thing, also for members that start later. A nil field changes nothing,
// and a zero one goes back to each member's own setting.
type Command struct {
	// Send sets these. A command is ignored unless its Seq is above the last one's.
	Format int   `json:"format"`
	Seq    int64 `json:"seq"`

	Member string `json:"member,omitzero"` // empty for all

	Mode        Mode     `json:"mode,omitzero"`
	Weight      *float64 `json:"weight,omitzero"`
	Rate        *float64 `json:"rate,omitzero"`
	Concurrency *int     `json:"concurrency,omitzero"`

	// Canary also ends a rollback.
	Canary *Canary `json:"canary,omitzero"`

	// Versions, if set, are the app versions that Canary is for. Others go back to their
	// own setting, so that the next canary does not start where the last one ended.
	Versions []string `json:"versions,omitempty"`

	// Skip has Member make a dead letter of the message with this Stuck.Serial.
	Skip int64 `json:"skip,omitzero"`

	// DebugBundles has these members each send a DebugBundle.
	DebugBundles []string `json:"dossiers,omitempty"`
}

// A Mode says whether members work.
type Mode string

// The modes.
const (
	Run   Mode = "run"
	Pause Mode = "pause" // keep the claims, and start nothing
	Drain Mode = "drain" // finish what runs, and hand the claims back
)

// Canary says which messages go to a canary.
type Canary struct {
	Off     bool    `json:"off,omitzero"`
	Percent float64 `json:"percent,omitzero"` // of the keys
	Header  string  `json:"header,omitzero"`  // NAME, or NAME=VALUE
}

// Check says what is wrong with c.
func (c Canary) Check() error {
	if !(c.Percent >= 0 && c.Percent <= 100) {
		return fmt.Errorf("the percentage is %v; use 0 to 100", c.Percent)
	}
	if name, _, _ := strings.Cut(c.Header, "="); len(c.Header) > 255 || c.Header != "" && strings.TrimSpace(name) == "" {
		return errors.New("the header must be NAME or NAME=VALUE, of at most 255 bytes")
	}
	return nil
}

// Limits of the settings that a command can change.
const (
	MinWeight      = 0.01
	MaxWeight      = 100
	MinRate        = 0.001
	MaxConcurrency = 1_000_000
)

// Check says what is wrong with c.
func (c *Command) Check() error {
	switch {
	case c.Mode != "" && c.Mode != Run && c.Mode != Pause && c.Mode != Drain:
		return errors.New("the mode is not run, pause or drain")
	case c.Weight != nil && *c.Weight != 0 && !(*c.Weight >= MinWeight && *c.Weight <= MaxWeight):
		return fmt.Errorf("the weight is %v; use %v to %v", *c.Weight, MinWeight, MaxWeight)
	case c.Rate != nil && *c.Rate != 0 && !(*c.Rate >= MinRate && *c.Rate <= math.MaxFloat64):
		return fmt.Errorf("the rate is %v; use at least %v messages a second", *c.Rate, MinRate)
	case c.Concurrency != nil && (*c.Concurrency < 0 || *c.Concurrency > MaxConcurrency):
		return fmt.Errorf("the concurrency is %d; use 1 to %d", *c.Concurrency, MaxConcurrency)
	case c.Skip != 0 && c.Member == "":
		return errors.New("a skip is for one member")
	case c.Canary != nil:
		return c.Canary.Check()
	case c.Mode == "" && c.Weight == nil && c.Rate == nil && c.Concurrency == nil && c.Skip == 0 && len(c.DebugBundles) == 0:
		return errors.New("the command changes nothing")
	}
	return nil
}

// commandFormat is the version of a stored command. docs/reference/formats.md describes it.
const commandFormat = 1

// maxSeq leaves room above any number that a faulty sender can jump to.
const maxSeq = 1 << 53

// ReadCommand decodes a note of a group's command feed, or says why members ignore it.
// lastSeq is the Seq of the last command before it that had no Fault.
func ReadCommand(n broker.Note, lastSeq int64) (Command, Fault) {
	var c Command
	switch {
	case len(n.Body)+len(n.Detail) > broker.MaxNote:
		return c, Huge
	case json.Unmarshal(n.Body, &c) != nil:
		return c, Malformed
	case c.Format != commandFormat || c.Check() != nil || c.Seq > max(maxSeq, lastSeq+1):
		return c, Malformed
	case c.Seq <= lastSeq:
		return c, Stale
	}
	return c, ""
}

// maxUnseenPosts is how often Send posts a command that it then does not find among the stored ones.
const maxUnseenPosts = 10

// Send stores a command for a group, and returns its Seq. It returns
// broker.ErrNoDestination if no member of the group has ever run.
func Send(ctx context.Context, control broker.Control, c Command) (int64, error) {
	if err := c.Check(); err != nil {
		return 0, err
	}
	c.Format = commandFormat
	var body []byte // as last posted
	for unseen := 0; ; {
		var lastSeq int64
		seen, accepted := false, false
		err := feed.ReadStored(ctx, control, broker.Commands, func(n broker.Note) {
			stored, fault := ReadCommand(n, lastSeq)
			if fault == "" {
				lastSeq = stored.Seq
			}
			if body != nil && bytes.Equal(n.Body, body) {
				seen, accepted = true, accepted || fault == ""
			}
		})
		if err != nil || accepted {
			return c.Seq, err
		}
		if body != nil && !seen {
			unseen++
		}
		if unseen == maxUnseenPosts {
			return 0, fmt.Errorf("the broker took the command %d times, and it cannot be read back; weir doctor checks the group's names and rights", unseen)
		}

		// Another sender may take this number first, which the next reading shows.
		c.Seq = max(lastSeq+1, time.Now().UnixMilli())
		body, _ = json.Marshal(c) // Check has seen that its numbers are finite
		if len(body) > broker.MaxNote {
			return 0, fmt.Errorf("the command has %d bytes, and members ignore one of more than %d; name fewer members or versions in it", len(body), broker.MaxNote)
		}
		if err := control.Post(ctx, broker.Commands, broker.Note{Body: body}); err != nil {
			return 0, err
		}
	}
}
