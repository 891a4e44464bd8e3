package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/config"
	"github.com/weir/weir/internal/ops/steer"
)

// steerFlags are the flags of the commands that change running members: pause, drain, resume, set and canary.
type steerFlags struct {
	controlFlags
	command fleet.Command
}

// attach gives cmd the flags, the end of the help and the RunE that those commands share.
// A command may complete s.command in its PreRunE.
func (s *steerFlags) attach(cmd *cobra.Command) *cobra.Command {
	cmd.Long += `

The broker keeps the command, so it also holds after restarts and for members that
join later. weir waits until the live members have confirmed it.`
	cmd.Args = cobra.NoArgs
	cmd.RunE = s.run
	flags := cmd.Flags()
	s.addFlags(flags)
	config.Define(flags, &s.command.Member, nonEmpty("to reach the whole group"), "member", "ID", "", "change only this member; weir members lists the ids")
	config.CommandLineOnly(flags, "member")
	return cmd
}

func (s *steerFlags) run(cmd *cobra.Command, _ []string) error {
	if err := s.command.Check(); err != nil {
		return err
	}
	return s.withControl(cmd.Context(), brokerTimeout+steer.DrainWait, func(ctx context.Context, b broker.Broker, control broker.Control) error {
		confirmed, err := steer.Send(ctx, steer.Group{Broker: b, Control: control, Name: s.group, Topics: s.broker.Topics}, s.command)
		if err != nil {
			return err
		}
		if confirmed == 0 {
			printLine(cmd.ErrOrStderr(), cmd.Name()+": stored; no member is running")
		} else {
			printLine(cmd.ErrOrStderr(), cmd.Name()+": confirmed by "+plain.Count(confirmed, "member"))
		}
		return nil
	})
}

func pauseCommand() *cobra.Command {
	s := steerFlags{command: fleet.Command{Mode: fleet.Pause}}
	return s.attach(&cobra.Command{
		Use:   "pause [flags]",
		Short: "Make a group or a member start no more messages",
		Long: `Running handlers finish, and no others start until weir resume. Members keep their
partitions and messages; to move one member's work to the others, use weir drain.`,
		Example: "  weir pause" + exampleGroup,
	})
}

func drainCommand() *cobra.Command {
	s := steerFlags{command: fleet.Command{Mode: fleet.Drain}}
	return s.attach(&cobra.Command{
		Use:   "drain [flags]",
		Short: "Make a group or a member finish what runs, and hand the rest back",
		Long: `Running handlers finish, and the partitions and messages go back to the broker.
The processes stay up, and take no work until weir resume.`,
		Example: "  weir drain" + exampleGroup,
	})
}

func resumeCommand() *cobra.Command {
	s := steerFlags{command: fleet.Command{Mode: fleet.Run}}
	return s.attach(&cobra.Command{
		Use:     "resume [flags]",
		Short:   "End a pause or a drain",
		Long:    "End a pause or a drain: of one member, or of the group and all its members.",
		Example: "  weir resume" + exampleGroup,
	})
}

func setCommand() *cobra.Command {
	var s steerFlags
	c := &s.command
	cmd := s.attach(&cobra.Command{
		Use:   "set [flags]",
		Short: "Change the weight, rate or concurrency of running members",
		Long: `Change the weight, rate or concurrency of each member, or of one. The value
"default" goes back to what the member was started with.`,
		Example: "  weir set" + exampleGroup + " --rate 200",
		PreRunE: func(*cobra.Command, []string) error {
			if c.Weight == nil && c.Rate == nil && c.Concurrency == nil {
				return errors.New("give --weight, --rate or --concurrency")
			}
			return nil
		},
	})
	flags := cmd.Flags()
	config.Define(flags, &c.Weight, orDefault(config.ParseWeight), "weight", "N", "", "a member's share of the work, relative to the others'")
	config.Define(flags, &c.Rate, orDefault(config.ParseRate), "rate", "N", "", "the most messages that a member starts in a second")
	config.Define(flags, &c.Concurrency, orDefault(config.ParseCount), "concurrency", "N", "", "how many handler calls a member may run at once")
	config.CommandLineOnly(flags, "weight", "rate", "concurrency")
	return cmd
}

// orDefault lets a parser also take the word "default". A fleet.Command says that with a pointer to zero, so 0 itself is refused.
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
	var canary fleet.Canary
	var on bool
	s := steerFlags{command: fleet.Command{Canary: &canary}}
	cmd := s.attach(&cobra.Command{
		Use:   "canary [flags]",
		Short: "Change what goes to the canary, turn it off, or try it again",
		Long: `Change what goes to the canary that the members were started with. Any change
also ends a rollback. --percent and --header hold only for the app versions that
are running now.`,
		Example: "  weir canary" + exampleGroup + " --percent 25",
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			setsShare := cmd.Flags().Changed("percent") || canary.Header != ""
			turnsOn := on || setsShare
			if turnsOn == canary.Off { // both, or neither
				return errors.New("give --percent or --header, or --on, or --off")
			}
			// The zero Canary means "as the members were started", so --percent 0 has to be sent as Off.
			if setsShare && canary == (fleet.Canary{}) {
				canary.Off = true
			}
			return nil
		},
	})
	flags := cmd.Flags()
	config.Define(flags, &canary.Percent, config.ParsePercent, "percent", "N", "", "send this percentage of the keys to the canary")
	config.Define(flags, &canary.Header, config.ParseHeaderMatch, "header", "NAME[=VALUE]", "", "send the messages that have this header to the canary")
	flags.BoolVar(&on, "on", false, "send the canary what the members were started to send it")
	flags.BoolVar(&canary.Off, "off", false, "send the canary no messages")
	config.CommandLineOnly(flags, "percent", "header", "on", "off")
	return cmd
}
