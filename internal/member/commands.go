package member

import (
	"context"
	"slices"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member/feed"
)

// orders are what all commands so far come to, for one member.
type orders struct {
	seq          int64
	mode         fleet.Mode
	weight, rate float64
	concurrency  int
	canary       fleet.Canary
	canarySeq    int64
	errands      []fleet.Command // which are done once
}

func (o *orders) read(n broker.Note, member, version string) fleet.Fault {
	c, fault := fleet.ReadCommand(n, o.seq)
	if fault != "" {
		return fault
	}
	if o.seq = c.Seq; c.Member != "" && c.Member != member {
		return ""
	}
	if c.Skip != 0 || slices.Contains(c.DebugBundles, member) {
		o.errands = append(o.errands, c)
	}
	if c.Mode != "" {
		o.mode = c.Mode
	}
	take(&o.weight, c.Weight)
	take(&o.rate, c.Rate)
	take(&o.concurrency, c.Concurrency)
	if c.Canary != nil {
		o.canary, o.canarySeq = *c.Canary, c.Seq
		if len(c.Versions) > 0 && !slices.Contains(c.Versions, version) {
			o.canary = fleet.Canary{}
		}
	}
	return ""
}

func take[T int | float64](into, value *T) {
	if value != nil {
		*into = *value
	}
}

// ModeOf returns the mode in which a new member of the group would start.
func ModeOf(ctx context.Context, control broker.Control) (fleet.Mode, error) {
	o := orders{mode: fleet.Run}
	err := feed.ReadStored(ctx, control, broker.Commands, func(n broker.Note) { o.read(n, "", "") })
	return o.mode, err
}
