package fleet

import (
	"errors"
	"fmt"
	"math"
	"strings"
)

// A Command changes a group's members, or one. It holds until a later one changes
// the same thing, also for members that start later. A nil field changes nothing,
// and a zero one goes back to each member's own setting.
type Command struct {
	// Send sets Format and Seq. Members ignore a command unless its Seq is above the last one's.
	Format int   `json:"format"`
	Seq    int64 `json:"seq"`

	Member string `json:"member,omitzero"` // empty for all

	Mode        Mode     `json:"mode,omitzero"`
	Weight      *float64 `json:"weight,omitzero"`
	Rate        *float64 `json:"rate,omitzero"`
	Concurrency *int     `json:"concurrency,omitzero"`

	// Canary changes which messages go to the canary. It also ends a rollback.
	Canary *Canary `json:"canary,omitzero"`

	// Versions, if set, are the app versions that Canary is for. Others go back to their
	// own setting, so that the next canary does not start where the last one ended.
	Versions []string `json:"versions,omitempty"`

	// Skip has Member make a dead letter of a stuck message. It is that message's "serial" in "weir status --json".
	Skip int64 `json:"skip,omitzero"`

	// Repair has members retry the first messages of keys that wait, or make dead letters of them.
	Repair *Repair `json:"repair,omitzero"`

	// DebugBundles has the members with these ids each send their recent log and their stacks, for "weir report".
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

// Check says what is wrong with c, or returns nil.
func (c Canary) Check() error {
	if !(c.Percent >= 0 && c.Percent <= 100) {
		return fmt.Errorf("the percentage is %v; use 0 to 100", c.Percent)
	}
	name, _, _ := strings.Cut(c.Header, "=")
	if len(c.Header) > 255 || c.Header != "" && strings.TrimSpace(name) == "" {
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

// Check says what is wrong with c, or returns nil.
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
		return errors.New("a skip is for one member; set Member to the one that has the message")
	case c.Repair != nil && c.Repair.Check() != nil:
		return c.Repair.Check()
	case c.Canary != nil:
		return c.Canary.Check()
	case c.Mode == "" && c.Weight == nil && c.Rate == nil && c.Concurrency == nil && c.Skip == 0 && c.Repair == nil && len(c.DebugBundles) == 0:
		return errors.New("the command changes nothing")
	}
	return nil
}
