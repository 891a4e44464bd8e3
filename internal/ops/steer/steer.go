// Package steer sends a command, such as a pause or a new rate, to a group's running members, and waits until they confirm it.
package steer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/suggest"
	"github.com/weir/weir/internal/member"
)

// DrainWait is how long members get to finish a drain.
const DrainWait = time.Minute

// A Group is the members that a command is for.
type Group struct {
	Broker  broker.Broker
	Control broker.Control // the group's control plane on that broker
	Name    string
	Topics  []string // may be empty
}

// Send stores a command at the broker, and returns how many members have carried it out. That is zero if none is running.
// It stores nothing if the running members could do nothing with the command. A later error says that it has been stored.
func Send(ctx context.Context, g Group, c fleet.Command) (confirmed int, err error) {
	watcher, err := member.Watch(ctx, g.Control, g.Name, member.Recent)
	if err != nil {
		return 0, err
	}
	defer watcher.Close()
	peers, err := watcher.Peers(ctx)
	if err != nil {
		return 0, err
	}
	if c, err = prepare(g.Name, c, peers); err != nil {
		return 0, err
	}
	seq, err := fleet.Send(ctx, g.Control, c)
	if err != nil {
		return 0, err
	}

	wait := member.AnswerWait
	if c.Mode == fleet.Drain {
		wait = DrainWait
	}
	var pending []string
	_, err = watcher.Await(ctx, wait, func(peers []member.Peer) bool {
		confirmed, pending = confirmations(c, seq, peers)
		return len(pending) == 0
	})
	switch {
	case err != nil:
		return 0, fmt.Errorf("the command is stored, but the members' answers cannot be read: %w", err)
	case len(pending) > 0:
		return confirmed, fmt.Errorf("the command is stored, but after %v these members have not carried it out: %s", wait, strings.Join(pending, ", "))
	case confirmed == 0 && c.Mode != fleet.Run && g.hasConsumers(ctx):
		return 0, errors.New("the command is stored, but the broker has consumers that send no heartbeats, and may not obey it; they are other programs, or lack a permission, or have just died")
	}
	return confirmed, nil
}

// hasConsumers reports whether the broker knows of any consumer in the group, weir's or not.
func (g Group) hasConsumers(ctx context.Context) bool {
	describer, ok := g.Broker.(ops.GroupDescriber)
	if !ok {
		return false
	}
	description, _ := describer.DescribeGroup(ctx, g.Name, g.Topics) // Without the permission, there is no warning to give.
	return len(description.Consumers) > 0
}

// takesCommands reports whether a peer is a running member of weir's. Other programs may send heartbeats,
// but have no weight. A suspect member counts, because it may yet wake up and go on.
func takesCommands(p member.Peer) bool {
	return (p.Verdict == member.Alive || p.Verdict == member.Suspect) && p.Weight > 0
}

// isRecipient reports whether a peer is to carry out a command.
func isRecipient(c fleet.Command, p member.Peer) bool {
	return takesCommands(p) && (c.Member == "" || c.Member == p.ID)
}

// prepare refuses a command that the running members could do nothing with. It limits a canary's
// new percentage or header to the app versions that run now, so that the next release starts with its own.
func prepare(group string, c fleet.Command, peers []member.Peer) (fleet.Command, error) {
	var ids, canaryVersions []string
	hasCanaryHandler := false
	for _, p := range peers {
		if takesCommands(p) {
			ids = append(ids, p.ID)
		}
		if isRecipient(c, p) && p.Canary != "" {
			canaryVersions = append(canaryVersions, p.Version)
			hasCanaryHandler = hasCanaryHandler || p.Canary == "handler"
		}
	}
	if c.Member != "" && !slices.Contains(ids, c.Member) {
		return c, fmt.Errorf("group %q has no live member %q that takes commands; %s", group, c.Member, suggest.Hint(c.Member, ids, "weir members lists them"))
	}
	if c.Canary != nil && (c.Canary.Percent > 0 || c.Canary.Header != "") {
		if !hasCanaryHandler {
			return c, errors.New("no running member has a canary handler, which --percent and --header are for; start one with --canary-http or --canary-command")
		}
		slices.Sort(canaryVersions)
		c.Versions = slices.Compact(canaryVersions)
	}
	return c, nil
}

// confirmations counts the recipients that have carried out the command of number seq, and lists the ids of the others.
// A drain is carried out only once the member has no claim left.
func confirmations(c fleet.Command, seq int64, peers []member.Peer) (confirmed int, pending []string) {
	for _, p := range peers {
		if !isRecipient(c, p) {
			continue
		}
		stillDraining := c.Mode == fleet.Drain && p.Claims > 0
		if p.Command < seq || stillDraining {
			pending = append(pending, p.ID)
		} else {
			confirmed++
		}
	}
	return confirmed, pending
}
