// Package doctor looks for what will lose or hold up a group's messages. It adds the checks
// that are the same on every broker to the driver's own.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/advice"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/ops/status"
)

// loginTimeout is how long a broker gets to answer at all.
const loginTimeout = 10 * time.Second

// Findings are listed in the order of their levels, and then of their checks.
var (
	checkOrder = []ops.Check{
		ops.CheckConnection, ops.CheckPermissions, ops.CheckDeadLetters, ops.CheckParking, ops.CheckRetention,
		ops.CheckBindings, ops.CheckSettings, ops.CheckSchemas, ops.CheckTimeouts, ops.CheckClocks,
	}
	levelOrder = []ops.Level{ops.Problem, ops.Warning, ops.Unknown, ops.OK}
)

// Diagnose returns the findings, the worst first. The timeouts that it checks are those in given, or else a member's, or else the defaults.
func Diagnose(ctx context.Context, m *status.Monitor, given weir.Config) ops.Findings {
	return sorted(append(diagnoseGroup(ctx, m, given), checkRegistry(ctx, m)...))
}

// diagnoseGroup makes the checks that need the broker.
func diagnoseGroup(ctx context.Context, m *status.Monitor, given weir.Config) (f ops.Findings) {
	diagnoser, ok := m.Broker.(ops.Diagnoser)
	if !ok {
		f.Add(ops.CheckConnection, ops.Unknown, "the driver for "+m.Broker.Traits().Name+" has no checks", "use the broker's own tools")
		return f
	}
	// With no group and no topic, a driver checks only the connection.
	connecting, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	f, err := diagnoser.Diagnose(connecting, ops.Target{})
	if err != nil {
		f.Add(ops.CheckConnection, ops.Problem, err.Error(), "check the host, port and login in --broker, and that the broker is up")
		return f
	}
	if m.Group == "" {
		f.Add(ops.CheckPermissions, ops.Unknown, "the other checks need a group", "add --group and --topic, or on RabbitMQ and ActiveMQ --queue")
		return f
	}

	topics, err := m.Discover(ctx)
	if err != nil {
		f.Add(ops.CheckConnection, ops.Problem, err.Error(), "check the group's name and permissions, or name its topics with --topic")
		if status.IsNothingLeft(err) {
			checkOrphans(ctx, &f, m)
		}
		return f
	}
	if _, err := m.Peers(ctx); err == nil {
		pause.For(ctx, status.Listen) // A member's clock can be compared only in a heartbeat that is heard as it is sent.
	}
	peers, _ := m.Peers(ctx) // If this fails, the driver's checks say why.
	given.Broker = m.Broker
	given.Group = m.Group
	cfg := effectiveConfig(peers, given)
	for _, t := range topics {
		cfg.Topics = append(cfg.Topics, t.Name)
	}
	target := ops.Target{Group: m.Group, Topics: topics, Pattern: m.Pattern(), Timeout: cfg.Timeout, SessionTimeout: cfg.SessionTimeout}
	var ofPattern ops.Findings
	if target.Pattern != nil && len(m.Topics) == 0 {
		target.Topics, ofPattern = samplePattern(ctx, m, topics)
	}
	if f, err = diagnoser.Diagnose(ctx, target); err != nil {
		f.Add(ops.CheckConnection, ops.Problem, err.Error(), "try again")
	}
	f = append(f, ofPattern...)
	checkParking(ctx, &f, m.Broker, m.Group, cfg.Topics)
	checkOrphans(ctx, &f, m)
	if target.Pattern != nil {
		cfg.Topics = nil
		cfg.TopicPattern, _ = broker.PatternIn(target.Pattern.Name())
	}
	checkPartitionCounts(ctx, &f, m)
	checkMembersPark(&f, peers)
	checkTimeouts(&f, cfg, peers)
	checkClocks(&f, peers)
	checkMembersDecode(&f, m.Decoder, peers)
	return f
}

// sorted puts findings in the order in which they are listed, and drops repeats.
func sorted(f ops.Findings) ops.Findings {
	slices.SortStableFunc(f, func(a, b ops.Finding) int {
		return cmp.Or(slices.Index(levelOrder, a.Level)-slices.Index(levelOrder, b.Level), slices.Index(checkOrder, a.Check)-slices.Index(checkOrder, b.Check))
	})
	return slices.Compact(f)
}

// effectiveConfig fills in the timeouts that c lacks: from a member's report, a live one's if there is one, or else from the defaults.
func effectiveConfig(peers []member.Peer, c weir.Config) weir.Config {
	var s member.Settings
	for _, p := range peers {
		if p.Report != nil && (p.Verdict == member.Alive || s.Timeout == 0) {
			s = p.Report.Settings
		}
	}
	// A member's drain timeout may merely follow its timeout, so it is no guide when another timeout is being checked.
	if c.Timeout == 0 || c.Timeout == s.Timeout {
		c.DrainTimeout = cmp.Or(c.DrainTimeout, s.DrainTimeout)
	}
	c.Timeout = cmp.Or(c.Timeout, s.Timeout, weir.DefaultTimeout)
	c.MaxWait = cmp.Or(c.MaxWait, s.MaxWait, weir.DefaultMaxWait)
	if c.Network == "" && c.Broker.Traits().SessionTimeout == 0 {
		c.SessionTimeout = cmp.Or(c.SessionTimeout, s.Session)
	}
	return c
}

// checkTimeouts looks for timeouts that do not fit each other, the broker, or the time that the handler takes.
func checkTimeouts(f *ops.Findings, c weir.Config, peers []member.Peer) {
	c.Handler = func(context.Context, *weir.Message) error { return nil } // Resolve needs one.
	c, err := c.Resolve()
	if problem, ok := errors.AsType[*weir.ConfigError](err); ok {
		f.Add(ops.CheckTimeouts, ops.Problem, "no member would start: "+problem.Field+" "+problem.Problem, "change that setting")
	}
	var slowest time.Duration
	for _, p := range peers {
		for _, pace := range p.Paces {
			slowest = max(slowest, time.Duration(pace.LatencyMS*float64(time.Millisecond)).Round(time.Millisecond))
		}
	}
	if overruns := status.OverrunsOf(peers, ""); overruns.Count > 0 {
		f.Add(ops.CheckTimeouts, ops.Warning, overruns.String(), overruns.Advice())
	} else if slowest > c.Timeout/2 {
		f.Add(ops.CheckTimeouts, ops.Warning, fmt.Sprintf("the handler usually takes %v, so slower calls run into --timeout %v", slowest, c.Timeout),
			fmt.Sprintf("set --timeout %v", (4*slowest).Round(time.Second)+time.Second))
	}
	if c.Timeout > c.DrainTimeout {
		f.Add(ops.CheckTimeouts, ops.Warning, fmt.Sprintf("an attempt may take %v and a drain only %v, so a deploy cuts long ones short and repeats them", c.Timeout, c.DrainTimeout),
			fmt.Sprintf("leave --drain-timeout out, so that it follows --timeout, and have the process manager wait %v", c.Timeout+15*time.Second))
	}
	if c.MaxWait < c.Timeout {
		f.Add(ops.CheckTimeouts, ops.Warning, fmt.Sprintf("a message that is too early waits %v, and the one that it waits for may take %v", c.MaxWait, c.Timeout),
			fmt.Sprintf("set --max-wait %v or more", 10*c.Timeout))
	}
	f.Pass(ops.CheckTimeouts, fmt.Sprintf("--timeout %v and --drain-timeout %v fit each other, and the broker", c.Timeout, c.DrainTimeout))
}

// checkClocks reports each live member whose clock is off.
func checkClocks(f *ops.Findings, peers []member.Peer) {
	live := 0
	for _, p := range peers {
		if p.Verdict != member.Alive {
			continue
		}
		live++
		if p.Skew != 0 {
			*f = append(*f, advice.CompareClocks("member "+p.ID+" on "+plain.Name(p.Host), "this machine, or of most members", p.Skew))
		}
	}
	if live > 0 {
		f.Pass(ops.CheckClocks, fmt.Sprintf("the clocks of %s agree within %v", plain.Count(live, "member"), ops.MaxSkew))
	} else if !slices.ContainsFunc(*f, func(one ops.Finding) bool { return one.Check == ops.CheckClocks }) {
		f.Add(ops.CheckClocks, ops.Unknown, "no member is running, so there is no clock to compare", "run this again once one is")
	}
}

// Text formats findings for a terminal.
func Text(findings ops.Findings) string {
	var b strings.Builder
	for _, f := range findings {
		level := string(f.Level)
		if f.Level == ops.Problem || f.Level == ops.Warning {
			level = strings.ToUpper(level)
		}
		fmt.Fprintf(&b, "%-8s %-13s %s\n", level, f.Check, plain.Text(f.Text))
		if f.Fix != "" {
			fmt.Fprintf(&b, "%22s fix: %s\n", "", plain.Text(f.Fix))
		}
	}
	return b.String()
}
