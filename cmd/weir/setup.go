package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/advice"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/config"
	"github.com/weir/weir/internal/ops/setup"
)

const (
	defaultMembers = 8
	maxMembers     = 1000

	defaultMemberUser   = "MEMBER"
	defaultOperatorUser = "OPERATOR"
)

type setupFlags struct {
	run           config.Run
	print, asJSON bool
	maxMembers    int
	clusterARN    string
	users         setup.Users
}

func setupCommand() *cobra.Command {
	var s setupFlags
	cmd := &cobra.Command{
		Use:   "setup [flags]",
		Short: "Create what weir needs at the broker, or list it with the least permissions",
		Long: `Create the topics, queues and exchanges that a group uses, so that its members need no permission
to create any. Run it as an administrator; it can be run again. It grants nothing itself.

With --print it connects to nothing. It lists all of them, with their settings, the least
permissions on each, and on Kafka and RabbitMQ the commands that grant those.
With sasl=aws-msk-iam it prints IAM policies in their place.

It takes all the flags and the config file of weir run. Give it the ones that the members have.`,
		Example: `  weir setup --print --broker kafka://localhost:9092 --topic orders --group billing --member-user billing-app
  weir setup -c weir.yaml --broker amqp://admin:secret@localhost/`,
		RunE: s.setUp,
	}
	addRunFlags(cmd, &s.run)
	flags := cmd.Flags()
	flags.VisitAll(func(f *pflag.Flag) { f.Hidden = !slices.Contains(config.SetupFlags, f.Name) })
	flags.BoolVar(&s.print, "print", false, "only list what is needed, without connecting")
	flags.BoolVar(&s.asJSON, "json", false, "only list what is needed, as JSON, without connecting")
	config.Define(flags, &s.maxMembers, config.ParseCount, "max-members", "N", strconv.Itoa(defaultMembers), "the most members that will share a queue at once; each needs a lock and a marker of its own")
	config.Define(flags, &s.users.Member, config.ParseText, "member-user", "name", defaultMemberUser, "the user of weir run, for the commands that grant permissions")
	config.Define(flags, &s.users.Operator, config.ParseText, "operator-user", "name", defaultOperatorUser, "the user of whoever is on call, for the commands that grant permissions")
	config.Define(flags, &s.clusterARN, setup.ParseClusterARN, "cluster-arn", "ARN", "", "with sasl=aws-msk-iam: the MSK cluster, for the IAM policies")
	config.CommandLineOnly(flags, "print", "json")
	return cmd
}

func (s *setupFlags) setUp(cmd *cobra.Command, _ []string) error {
	if s.maxMembers > maxMembers {
		return fmt.Errorf("--max-members is at most %d", maxMembers)
	}
	var needs []setup.Need
	for _, sub := range s.run.Subscriptions {
		bareURL := brokerurl.Describe(sub.Broker.URL)
		iamCluster := ""
		if kafka.UsesIAM(sub.Broker.URL) {
			iamCluster = cmp.Or(s.clusterARN, setup.PlaceholderCluster)
		}
		if s.print || s.asJSON {
			sub.Broker.URL = bareURL // The full URL may name files, such as certificates, that are on another machine.
		}
		defer sub.Close()
		plan, err := sub.Plan(cmp.Or(s.maxMembers, defaultMembers))
		if err != nil {
			return sub.WrapError(err)
		}
		needs = append(needs, setup.Need{Broker: bareURL, Plan: plan, IAMCluster: iamCluster})
	}
	if s.clusterARN != "" && !slices.ContainsFunc(needs, func(n setup.Need) bool { return n.IAMCluster != "" }) {
		return errors.New("--cluster-arn needs a broker whose URL has sasl=aws-msk-iam")
	}
	if err := config.CheckConflicts(s.run.Subscriptions); err != nil {
		return err
	}
	plans := setup.Merge(needs, setup.Users{Member: cmp.Or(s.users.Member, defaultMemberUser), Operator: cmp.Or(s.users.Operator, defaultOperatorUser)})

	out := cmd.OutOrStdout()
	switch {
	case s.asJSON:
		return failed(plain.JSON(out, map[string][]*setup.BrokerPlan{"brokers": plans}))
	case s.print:
		for _, plan := range plans {
			printPlan(out, plan)
		}
		return nil
	}
	if err := createAll(cmd.Context(), out, plans); err != nil {
		return failed(err)
	}
	return failed(s.checkStores(cmd.Context(), out, needs))
}

// createAll carries out each plan, and prints a line for each resource.
func createAll(ctx context.Context, out io.Writer, plans []*setup.BrokerPlan) error {
	printResult := func(r *ops.Resource, err error) {
		name := plain.Text(r.String())
		switch {
		case err == nil && r.Given:
			printLine(out, "found   "+name)
		case err == nil:
			printLine(out, "ready   "+name)
		case !r.Given: // A given one that is missing ends the plan, whose error names it.
			printLine(out, "FAILED  "+name+": "+plain.Text(err.Error()))
		}
	}
	var errs []error
	for _, plan := range plans {
		if err := plan.Create(ctx, printResult); err != nil {
			errs = append(errs, err)
			continue
		}
		printLine(out, "")
		printCommands(out, exemptionHeading, plan.ExemptFromPolicies)
		printLine(out, "Add --print for the permissions to grant.")
	}
	return errors.Join(errs...)
}

// checkStores prints what is wrong with the dead-letter destinations and parking logs, and stops at the first
// subscription that has a problem. needs has one for each subscription.
func (s *setupFlags) checkStores(ctx context.Context, out io.Writer, needs []setup.Need) error {
	for i, sub := range s.run.Subscriptions {
		findings, err := setup.CheckStores(ctx, &sub.Consumer, &needs[i].Plan)
		if err != nil {
			return err
		}
		if len(findings) == 0 {
			continue
		}
		printLine(out, "")
		if err := printFindings(out, findings, false); err != nil {
			return err
		}
	}
	return nil
}

func printPlan(out io.Writer, plan *setup.BrokerPlan) {
	printLine(out, "On "+plain.Text(plan.Broker)+"\n")
	printLine(out, resourceTable(plan.Resources))
	printLine(out, settingsTable(plan.Resources))
	printLine(out, missingPermissionsTable(plan.Resources))
	if len(plan.GrantMember) > 0 {
		printLine(out, "Run these as an administrator, with the login that the tool needs (on Kafka, --command-config FILE).\n")
	}
	printCommands(out, memberHeading, plan.GrantMember)
	printCommands(out, operatorHeading, plan.GrantOperator)
	printCommands(out, exemptionHeading, plan.ExemptFromPolicies)
	if plan.MemberPolicy != nil {
		printLine(out, "Attach these IAM policies to the roles. --cluster-arn fills in the cluster.\n")
		printPolicy(out, memberHeading, plan.MemberPolicy)
		printPolicy(out, operatorHeading, plan.OperatorPolicy)
	}
}

const (
	memberHeading   = "A member's permissions, for weir run:"
	operatorHeading = "An operator's permissions, for status, dlq, seek, pause and the dashboard:"
)

func printPolicy(out io.Writer, heading string, policy *setup.Policy) {
	text, _ := json.MarshalIndent(policy, "", "  ") // A policy has nothing but text.
	printLine(out, heading+"\n"+indented(string(text))+"\n")
}

// resourceTable lists each resource, with the role that renames it and the least permissions on it.
func resourceTable(resources []ops.Resource) string {
	var rows [][]string
	for _, r := range resources {
		var uses []string
		for _, use := range r.Uses {
			uses = append(uses, string(use))
		}
		rename := string(r.Role)
		if r.Role == "" && slices.Equal(r.Uses, []broker.Use{broker.ForDeadLetters}) {
			rename = "(--dead-letter)"
		}
		rows = append(rows, []string{r.Kind, r.Name, rename, strings.Join(r.Member, ", "), strings.Join(r.Operator, ", "), strings.Join(uses, ", ")})
	}
	return plain.Table([]string{"KIND", "NAME", "RENAME", "MEMBER", "OPERATOR", "FOR"}, rows)
}

// settingsTable lists the resources that weir creates, with their settings.
func settingsTable(resources []ops.Resource) string {
	var rows [][]string
	for _, r := range resources {
		if !r.Given {
			rows = append(rows, []string{r.Name, cmp.Or(strings.Join(r.Settings, "; "), "the broker's defaults")})
		}
	}
	return plain.Table([]string{"WEIR SETUP CREATES", "WITH"}, rows)
}

// missingPermissionsTable says, for each use that needs a permission, what happens to a member that lacks it.
func missingPermissionsTable(resources []ops.Resource) string {
	var rows [][]string
	var listed []broker.Use
	for _, r := range resources {
		for _, use := range r.Uses {
			if len(r.Member) == 0 || slices.Contains(listed, use) {
				continue
			}
			listed = append(listed, use)
			reduced, effect := advice.WithoutPermission(use)
			rows = append(rows, []string{string(use), reduced, effect})
		}
	}
	return plain.Table([]string{"WITHOUT A MEMBER'S PERMISSIONS FOR", "REDUCED", "EFFECT"}, rows)
}

const exemptionHeading = "A policy that matches these names would expire or drop dead letters too. If you have one, this exempts them:"

var isOption = regexp.MustCompile(`^-[-a-z]+$`)

// printCommands prints commands under a heading, with their words quoted for a shell. Without any it prints nothing.
func printCommands(out io.Writer, heading string, commands [][]string) {
	if len(commands) == 0 {
		return
	}
	printLine(out, heading)
	for _, command := range commands {
		words := make([]string, len(command))
		for i, word := range command {
			words[i] = word
			if !isOption.MatchString(word) {
				words[i] = plain.Word(word)
			}
		}
		printLine(out, "  "+strings.Join(words, " "))
	}
	printLine(out, "")
}
