package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/base/suggest"
	"github.com/weir/weir/internal/member"
)

// drainWait is how long members get to finish a drain.
const drainWait = time.Minute

// steerFlags are those of the commands that change running members.
type steerFlags struct {
	groupTarget
	command fleet.Command
}

// newCommand takes the function that completes the command from its flags.
func (s *steerFlags) newCommand(name, short, long, example string, prepare func(*cobra.Command) error) *cobra.Command {
	cmd := &cobra.Command{
		Use: name + " [flags]", Short: short,
		Long:                  long + "\n\nThe broker keeps the command, so it also holds after restarts and for members that\njoin later. weir waits until the live members have confirmed it.",
		Example:               "  weir " + name + " --broker kafka://localhost:9092 --group billing" + example,
		DisableFlagsInUseLine: true,
		Args:                  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := cmp.Or(prepare(cmd), s.command.Check()); err != nil {
				return err
			}
			return s.withControl(cmd.Context(), groupTimeout+drainWait, func(ctx context.Context, control broker.Control) error {
				return s.send(ctx, control, cmd)
			})
		},
	}
	s.addFlags(cmd.Flags())
	define(cmd.Flags(), &s.command.Member, parseMember, "member", "ID", "", "only this member, as weir members lists it")
	onlyTyped(cmd.Flags(), "member")
	return cmd
}

func parseMember(text string) (string, error) {
	if text == "" {
		return "", errors.New("is empty; leave the flag out to reach the whole group")
	}
	return text, nil
}

func modeCommands() (commands []*cobra.Command) {
	for _, m := range []struct {
		mode              fleet.Mode
		name, short, long string
	}{
		{fleet.Pause, "pause", "Make a group or a member start no more messages", "Running handlers finish, and no others start until weir resume. Members keep their\npartitions and messages; to move one member's work to the others, use weir drain."},
		{fleet.Drain, "drain", "Make a group or a member finish what runs, and hand the rest back", "Running handlers finish, and the partitions and messages go back to the broker.\nThe processes stay up, and take no work until weir resume."},
		{fleet.Run, "resume", "End a pause or a drain", "End a pause or a drain: of one member, or of the group and all its members."},
	} {
		s := &steerFlags{command: fleet.Command{Mode: m.mode}}
		commands = append(commands, s.newCommand(m.name, m.short, m.long, "", func(*cobra.Command) error { return nil }))
	}
	return commands
}

func setCommand() *cobra.Command {
	var s steerFlags
	c := &s.command
	cmd := s.newCommand("set", "Change the weight, rate or concurrency of running members",
		`Change the weight, rate or concurrency of each member, or of one. The value
"default" goes back to what the member was started with.`, " --rate 200",
		func(*cobra.Command) error {
			if c.Weight == nil && c.Rate == nil && c.Concurrency == nil {
				return errors.New("give --weight, --rate or --concurrency")
			}
			return nil
		})
	flags := cmd.Flags()
	define(flags, &c.Weight, orDefault(parseWeight), "weight", "N", "", "a member's share of the work")
	define(flags, &c.Rate, orDefault(parseRate), "rate", "N", "", "most messages that a member starts in a second")
	define(flags, &c.Concurrency, orDefault(parseCount), "concurrency", "N", "", "handlers at once in a member")
	onlyTyped(flags, "weight", "rate", "concurrency")
	return cmd
}

func orDefault[T int | float64](parse func(string) (T, error)) func(string) (*T, error) {
	return func(text string) (*T, error) {
		if strings.EqualFold(text, "default") {
			return new(T), nil
		}
		value, err := parse(text)
		if err == nil && value == 0 {
			err = errors.New(`cannot be 0; use "default" for the member's own setting, or weir pause`)
		}
		return &value, err
	}
}

func canaryCommand() *cobra.Command {
	var s steerFlags
	var canary fleet.Canary
	var on bool
	cmd := s.newCommand("canary", "Change what goes to the canary, turn it off, or try it again",
		`Change what goes to the canary that the members were started with. Any change
also ends a rollback. --percent and --header hold only for the app versions that
are running now.`, " --percent 25",
		func(cmd *cobra.Command) error {
			chosen := cmd.Flags().Changed("percent") || canary.Header != ""
			if on == canary.Off && !chosen || chosen && canary.Off || on && canary.Off {
				return errors.New("give --percent or --header, or --on, or --off")
			}
			canary.Off = canary.Off || chosen && canary == fleet.Canary{}
			s.command.Canary = &canary
			return nil
		})
	flags := cmd.Flags()
	define(flags, &canary.Percent, parsePercent, "percent", "N", "", "of the keys")
	define(flags, &canary.Header, parseTag, "header", "NAME[=VALUE]", "", "the messages that have it")
	flags.BoolVar(&on, "on", false, "as the members were started")
	flags.BoolVar(&canary.Off, "off", false, "no messages")
	onlyTyped(flags, "percent", "header", "on", "off")
	return cmd
}

func (s *steerFlags) send(ctx context.Context, control broker.Control, cmd *cobra.Command) error {
	w, err := member.Watch(ctx, control, s.group, member.Recent)
	if err != nil {
		return err
	}
	defer w.Close()
	peers, err := w.Peers(ctx)
	if err == nil {
		err = s.aim(slices.DeleteFunc(peers, func(p member.Peer) bool { return !obeys(p) }))
	}
	if err != nil {
		return err
	}
	seq, err := fleet.Send(ctx, control, s.command)
	if err != nil {
		return err
	}

	wait := member.AnswerWait
	if s.command.Mode == fleet.Drain {
		wait = drainWait
	}
	var confirmed int
	var late []string
	_, err = w.Await(ctx, wait, func(peers []member.Peer) bool {
		confirmed, late = s.answers(peers, seq)
		return len(late) == 0
	})
	switch {
	case err != nil:
		return fmt.Errorf("the command is stored, but the members' answers cannot be read: %w", err)
	case len(late) > 0:
		return fmt.Errorf("the command is stored, but after %v these members have not carried it out: %s", wait, strings.Join(late, ", "))
	case confirmed == 0 && s.command.Mode != fleet.Run && s.hasUnheard(ctx):
		return errors.New("the command is stored, but the broker has consumers that send no heartbeats, and may not obey it; they are other programs, or lack a right, or have just died")
	case confirmed == 0:
		say(cmd.ErrOrStderr(), cmd.Name()+": stored; no member is running")
	default:
		say(cmd.ErrOrStderr(), fmt.Sprintf("%s: confirmed by %s", cmd.Name(), plain.Count(confirmed, "member")))
	}
	return nil
}

func (s *steerFlags) hasUnheard(ctx context.Context) bool {
	surveyor, ok := s.broker.(ops.GroupDescriber)
	if !ok {
		return false
	}
	survey, _ := surveyor.DescribeGroup(ctx, s.group, s.topics) // without the right to, there is nothing to add
	return len(survey.Consumers) > 0
}

// obeys is false of other programs, which have no weight. A suspect may yet wake and go on.
func obeys(p member.Peer) bool {
	return (p.Verdict == member.Alive || p.Verdict == member.Suspect) && p.Weight > 0
}

// aim refuses a command that the running members could do nothing with.
func (s *steerFlags) aim(peers []member.Peer) error {
	c := &s.command
	var ids, kinds, versions []string
	for _, p := range peers {
		if ids = append(ids, p.ID); p.Canary != "" && (c.Member == "" || c.Member == p.ID) {
			kinds, versions = append(kinds, p.Canary), append(versions, p.Version)
		}
	}
	chooses := c.Canary != nil && (c.Canary.Percent > 0 || c.Canary.Header != "")
	switch {
	case c.Member != "" && !slices.Contains(ids, c.Member):
		return fmt.Errorf("group %q has no live member %q that takes commands; %s", s.group, c.Member, suggest.Hint(c.Member, ids, "weir members lists them"))
	case chooses && !slices.Contains(kinds, "handler"):
		return errors.New("no running member has a canary handler, which --percent and --header are for; start one with --canary-http")
	case chooses:
		slices.Sort(versions)
		c.Versions = slices.Compact(versions)
	}
	return nil
}

func (s *steerFlags) answers(peers []member.Peer, seq int64) (confirmed int, late []string) {
	for _, p := range peers {
		switch {
		case !obeys(p) || s.command.Member != "" && p.ID != s.command.Member:
		case p.Command < seq || s.command.Mode == fleet.Drain && p.Claims > 0:
			late = append(late, p.ID)
		default:
			confirmed++
		}
	}
	return confirmed, late
}
