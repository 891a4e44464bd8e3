package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/advice"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/base/plain"
)

const (
	defaultMembers = 8
	maxMembers     = 1000
)

type setupFlags struct {
	print, asJSON    bool
	members          int
	member, operator string
}

// shapingFlags are those of weir run that decide what it uses at the broker.
var shapingFlags = []string{
	configFlag, subscriptionFlag, "broker", "topic", "group", "rename", "dead-letter", "order", "key",
	"bind", "queue-ttl", "queue-max-length", "queue-max-bytes", "shards", "surge", "canary-header", "canary-queue",
}

func setupCommand() *cobra.Command {
	var r runFlags
	var s setupFlags
	cmd := &cobra.Command{
		Use:   "setup [flags]",
		Short: "Create what weir needs at the broker, or list it with the least rights",
		Long: `Create the topics, queues and exchanges that a group uses, so that its members need no right
to create any. Run it as an administrator; it can be run again. It grants nothing itself.

With --print it connects to nothing. It lists all of them, with their settings, the least
rights to each, and on Kafka and RabbitMQ the commands that grant those.

It takes all the flags and the config file of weir run. Give it the same.`,
		Example: `  weir setup --print --broker kafka://localhost:9092 --topic orders --group billing --member-user billing-app
  weir setup -c weir.yaml --broker amqp://admin:secret@localhost/`,
		DisableFlagsInUseLine: true,
		Annotations:           takesAll,
		RunE:                  r.withSubscriptions(s.run),
	}
	flags := cmd.Flags()
	r.addFlags(flags)
	flags.VisitAll(func(f *pflag.Flag) { f.Hidden = !slices.Contains(shapingFlags, f.Name) })
	flags.BoolVar(&s.print, "print", false, "only list them, without connecting")
	flags.BoolVar(&s.asJSON, "json", false, "list them as JSON, without connecting")
	define(flags, &s.members, parseCount, "max-members", "N", strconv.Itoa(defaultMembers), "that share a queue at once; each needs a lock and a marker")
	define(flags, &s.member, parseText, "member-user", "name", "MEMBER", "in the commands that grant a member's rights")
	define(flags, &s.operator, parseText, "operator-user", "name", "OPERATOR", "in those for who is on call")
	onlyTyped(flags, "print", "json")
	return cmd
}

// A site is one broker, with what all subscriptions need of it.
type site struct {
	Broker    string         `json:"broker"`
	Resources []ops.Resource `json:"resources"`
	Member    [][]string     `json:"grant_member,omitempty"`
	Operator  [][]string     `json:"grant_operator,omitempty"`
	Shield    [][]string     `json:"shield,omitempty"`

	plan ops.Plan
}

func (s *setupFlags) run(cmd *cobra.Command, all []*runFlags) error {
	if s.members > maxMembers {
		return fmt.Errorf("--max-members is at most %d", maxMembers)
	}
	var sites []*site
	for _, r := range all {
		if s.print || s.asJSON {
			r.url = brokerurl.Describe(r.url) // the files that it names may be on another machine
		}
		err := r.openBroker()
		var plan ops.Plan
		if err == nil {
			defer func() { _ = r.cfg.Broker.Close() }()
			plan, err = r.cfg.Plan(cmp.Or(s.members, defaultMembers))
		}
		if err != nil {
			return r.explain(inFlagTerms(err))
		}
		r.cfg.Group = cmp.Or(r.cfg.Group, r.cfg.Topics[0])
		at := brokerurl.Describe(r.url)
		if i := slices.IndexFunc(sites, func(s *site) bool { return s.Broker == at }); i >= 0 {
			sites[i].plan.Add(plan.Resources...)
		} else {
			sites = append(sites, &site{Broker: at, plan: plan})
		}
	}
	if err := checkApart(all); err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	for _, at := range sites {
		if at.Resources = at.plan.Resources; at.plan.Grant != nil {
			at.Member = at.plan.Grant(cmp.Or(s.member, "MEMBER"), at.Resources, func(r *ops.Resource) []string { return r.Member })
			at.Operator = at.plan.Grant(cmp.Or(s.operator, "OPERATOR"), at.Resources, func(r *ops.Resource) []string { return r.Operator })
		}
		if at.plan.Shield != nil {
			at.Shield = at.plan.Shield(at.Resources)
		}
	}
	if s.asJSON {
		return failed(plain.JSON(out, map[string][]*site{"brokers": sites}))
	}
	var errs []error
	for _, at := range sites {
		if s.print {
			at.print(out)
		} else {
			errs = append(errs, at.provide(cmd.Context(), out))
		}
	}
	for i := 0; !s.print && errors.Join(errs...) == nil && i < len(all); i++ {
		errs = append(errs, checkDeadLetters(cmd.Context(), out, &all[i].cfg))
	}
	return failed(errors.Join(errs...))
}

func (s *site) provide(ctx context.Context, out io.Writer) error {
	for i, r := range s.Resources {
		if r.Provide != nil {
			s.Resources[i].Provide = func(ctx context.Context) error {
				_, err := inTime(ctx, func(ctx context.Context) (bool, error) { return true, r.Provide(ctx) })
				return err
			}
		}
	}
	err := s.plan.Provide(ctx, func(r *ops.Resource, err error) {
		switch name := plain.Text(r.String()); {
		case err == nil && r.Given:
			say(out, "found   "+name)
		case err == nil:
			say(out, "ready   "+name)
		case !r.Given:
			say(out, "FAILED  "+name+": "+plain.Text(err.Error()))
		}
	})
	if err == nil {
		say(out, "")
		printCommands(out, shieldHead, s.Shield)
		say(out, "Add --print for the rights to grant.")
	}
	return err
}

// checkDeadLetters is for a destination that was there already, and is left as it is.
func checkDeadLetters(ctx context.Context, out io.Writer, cfg *weir.Config) error {
	examiner, ok := cfg.Broker.(ops.Diagnoser)
	if !ok {
		return nil
	}
	patient := ops.Target{Group: cfg.Group, Timeout: weir.DefaultTimeout}
	for _, topic := range cfg.Topics {
		patient.Topics = append(patient.Topics, broker.Topic{Name: topic, DeadLetter: cfg.Broker.Traits().DeadLettersOf(topic, cfg.Group, cfg.DeadLetter)})
	}
	findings, err := inTime(ctx, func(ctx context.Context) (ops.Findings, error) { return examiner.Diagnose(ctx, patient) })
	findings = slices.DeleteFunc(findings, func(f ops.Finding) bool {
		return f.Check != ops.CheckDeadLetters || f.Level == ops.OK || f.Level == ops.Unknown
	})
	if err != nil || len(findings) == 0 {
		return err
	}
	say(out, "")
	return printFindings(out, findings, false)
}

func (s *site) print(out io.Writer) {
	var rows, settings, losses [][]string
	var seen []broker.Use
	for _, r := range s.Resources {
		var uses []string
		for _, use := range r.Uses {
			if uses = append(uses, string(use)); len(r.Member) > 0 && !slices.Contains(seen, use) {
				reduced, effect := advice.WithoutPermission(use)
				seen, losses = append(seen, use), append(losses, []string{string(use), reduced, effect})
			}
		}
		rename := string(r.Role)
		if r.Role == "" && slices.Equal(r.Uses, []broker.Use{broker.ForDeadLetters}) {
			rename = "(--dead-letter)"
		}
		rows = append(rows, []string{r.Kind, r.Name, rename, strings.Join(r.Member, ", "), strings.Join(r.Operator, ", "), strings.Join(uses, ", ")})
		if !r.Given {
			settings = append(settings, []string{r.Name, cmp.Or(strings.Join(r.Settings, "; "), "the broker's defaults")})
		}
	}
	say(out, "On "+plain.Text(s.Broker)+"\n\n"+plain.Table([]string{"KIND", "NAME", "RENAME", "MEMBER", "OPERATOR", "FOR"}, rows))
	say(out, plain.Table([]string{"WEIR SETUP CREATES", "WITH"}, settings))
	say(out, plain.Table([]string{"WITHOUT A MEMBER'S RIGHTS FOR", "REDUCED", "EFFECT"}, losses))
	if len(s.Member) > 0 {
		say(out, "Run these as an administrator, with the login that the tool needs (on Kafka, --command-config FILE).\n")
	}
	printCommands(out, "A member's rights, for weir run:", s.Member)
	printCommands(out, "An operator's rights, for status, dlq, seek, pause and the dashboard:", s.Operator)
	printCommands(out, shieldHead, s.Shield)
}

const shieldHead = "A policy that matches these names would expire or drop dead letters too. If you have one, this exempts them:"

var isOption = regexp.MustCompile(`^-[-a-z]+$`)

func printCommands(out io.Writer, head string, commands [][]string) {
	if len(commands) == 0 {
		return
	}
	say(out, head)
	for _, command := range commands {
		words := make([]string, len(command))
		for i, word := range command {
			if words[i] = word; !isOption.MatchString(word) {
				words[i] = plain.Word(word)
			}
		}
		say(out, "  "+strings.Join(words, " "))
	}
	say(out, "")
}
