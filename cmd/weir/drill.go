package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/internal/verify/drill"
	"github.com/weir/weir/internal/verify/embedded"
)

type drillFlags struct {
	target
	lease    leaseFlags
	unfenced bool
	faults   []string
	rounds   int
	crowd    int
	soak     time.Duration
	timeline string
	restart  string
	producer string
	json     bool
}

func drillCommand() *cobra.Command {
	var d drillFlags
	cmd := &cobra.Command{
		Use:   "drill [flags]",
		Short: "Put weir's promises to the test on your broker",
		Long: `Start three real members on a scratch topic, and restart, kill, freeze and cut
them off, while their handler gets stuck, meets poison and fails. Then judge each
promise from the record of what the handler saw: held, broken, or inconclusive
when its fault never bit. The exit code is 0 only if all held.

Without --broker it uses an embedded one. It publishes about 50 MB, takes one to
two minutes, and removes its topics, all named weir-drill-*, at the end.

--restart adds a restart of the broker, by a program of yours. --producer has a
program publish a part of the input, such as one on the broker's own client: it
gets the topic as its last argument, and lines of a key, a tab and a body.

With --lease, three candidates also write through a fence, while their leader is
killed, frozen, cut off from the store and stopped.

--faults fleet stages the scenarios of a fleet instead: takeovers, ghosts, a slow
network, weights, canaries and commands. At full size they take 20 to 25 minutes.`,
		Example: `  weir drill --broker kafka://localhost:9092
  weir drill --lease etcd://localhost:2379 --faults leader
  weir drill --broker amqp://localhost --faults takeover,weights --rounds 3`,
		DisableFlagsInUseLine: true,
		Args:                  cobra.NoArgs,
		RunE:                  func(cmd *cobra.Command, _ []string) error { return d.run(cmd) },
	}
	flags := cmd.Flags()
	d.addURLFlags(flags)
	d.lease.addFlags(flags, "add the leader faults, on this store")
	flags.BoolVar(&d.unfenced, "no-fence", false, "with --lease: write without the fence, to see the split brain that it prevents")
	flags.StringSliceVar(&d.faults, "faults", nil, "stage only these `names`: "+strings.Join(faultNames(), ", "))
	define(flags, &d.restart, parseText, "restart", "command", "", "a program and its arguments, which restarts the broker and returns when it is back")
	define(flags, &d.producer, parseText, "producer", "command", "", "a program and its arguments, which publishes lines of KEY<tab>BODY")
	define(flags, &d.rounds, parseCount, "rounds", "N", strconv.Itoa(drill.DefaultRounds), "how often a fleet's scenario repeats what it times")
	define(flags, &d.soak, parseDuration, "soak", "duration", "5m", "how long the jitter lasts")
	define(flags, &d.crowd, parseCount, "crowd", "N", strconv.Itoa(drill.DefaultCrowd), "simulated members in the scenario scale")
	define(flags, &d.timeline, parseText, "timeline", "file", "weir-drill.html", "where to write the HTML timeline")
	flags.BoolVar(&d.json, "json", false, "print the report as JSON")
	d.timeline = "weir-drill.html"
	return cmd
}

const (
	allLeaderFaults = "leader"
	allScenarios    = "fleet"
)

func faultNames() []string {
	return slices.Concat(drill.Faults(), drill.LeaderFaults(), []string{allLeaderFaults}, drill.Scenarios(), []string{allScenarios, drill.Scale})
}

func (d *drillFlags) check() error {
	needsLease := d.unfenced || d.lease.ttl != 0
	for i, name := range d.faults {
		var err error
		if d.faults[i], err = oneOf(faultNames()...)(strings.TrimSpace(name)); err != nil {
			return fmt.Errorf("--faults: %w", err)
		}
		needsLease = needsLease || strings.HasPrefix(d.faults[i], allLeaderFaults)
	}
	if slices.Contains(d.faults, drill.RestartFault) && d.restart == "" {
		return errors.New("--faults restart needs --restart, with a program that restarts the broker")
	}
	if slices.Contains(d.faults, allLeaderFaults) {
		d.faults = append(d.faults, drill.LeaderFaults()...)
	}
	if d.lease.url == "" {
		if needsLease {
			return errors.New("the leader faults, --ttl and --no-fence need --lease")
		}
		return nil
	}
	d.lease.name = "weir-drill"
	_, store, err := d.lease.open(slog.Default())
	if err != nil {
		return err
	}
	return store.Close()
}

func (d *drillFlags) run(cmd *cobra.Command) error {
	if err := d.check(); err != nil {
		return err
	}
	if d.url == "" {
		server, err := embedded.Start()
		if err != nil {
			return failed(err)
		}
		defer server.Close()
		d.url = server.URL
	}
	b, err := d.open()
	if err != nil {
		return err
	}
	defer func() { _ = b.Close() }()
	possible, direct := drill.ScenariosOn(b.Traits()), !drivers.TakesDialer(d.url)
	for _, name := range d.faults {
		if direct && slices.Contains(drill.NeedRelay, name) {
			return fmt.Errorf("--faults: %s needs a relay, which the client of %s cannot be given", name, b.Traits().Name)
		}
		if slices.Contains(drill.Scenarios(), name) && !slices.Contains(possible, name) {
			return fmt.Errorf("--faults: %s cannot be staged on %s", name, b.Traits().Name)
		}
	}
	if slices.Contains(d.faults, allScenarios) {
		d.faults = append(d.faults, slices.DeleteFunc(possible, func(name string) bool { return direct && slices.Contains(drill.NeedRelay, name) })...)
	}
	self, err := os.Executable()
	if err != nil {
		return failed(err)
	}
	page, err := os.OpenFile(d.timeline, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return fmt.Errorf("--timeline: %w", err)
	}
	defer func() { _ = page.Close() }()

	cfg := drill.Config{
		URL: d.url, Broker: b, Member: []string{self, "run"}, Faults: d.faults, Rounds: d.rounds, Soak: d.soak, Crowd: d.crowd,
		Restart: strings.Fields(d.restart), Producer: strings.Fields(d.producer), Direct: direct,
		Open: func(dial broker.Dialer) (broker.Broker, error) { return d.openWith(dial) },
		Say:  func(line string) { say(cmd.ErrOrStderr(), line) },
	}
	if d.lease.url != "" {
		cfg.Lease = &drill.LeaseConfig{URL: d.lease.url, TTL: d.lease.ttl, Candidate: []string{self, candidateCommandName}, Unfenced: d.unfenced}
	}
	report, err := drill.Run(cmd.Context(), cfg)
	if err != nil {
		return failed(err)
	}
	if d.json {
		err = json.NewEncoder(cmd.OutOrStdout()).Encode(report)
	} else {
		printReport(cmd.OutOrStdout(), report, d.timeline)
	}
	if err = errors.Join(err, page.Truncate(0), report.WriteTimeline(page)); err == nil && !report.AllHeld() {
		err = errors.New("not every promise held")
	}
	return failed(err)
}

func printReport(out io.Writer, r *drill.Report, timeline string) {
	heading := "\nRecovery\n"
	for _, f := range r.Faults {
		if f.Recovery > 0 && f.Scenario == "" {
			say(out, fmt.Sprintf("%s  %-13s %5.1f s", heading, f.Name, f.Recovery.Seconds()))
			heading = ""
		}
	}
	say(out, "\nPromises on "+r.Subject())
	for _, p := range r.Promises {
		say(out, fmt.Sprintf("  %-13s %-12s %s", p.Verdict, p.Name, strings.ReplaceAll(p.Evidence, "\n", "; ")))
	}
	if r.Stopped != "" {
		say(out, "\nThe drill ended early: "+r.Stopped)
	}
	say(out, "\nThe timeline is in "+timeline)
}

const candidateCommandName = "drill-candidate"

func candidateCommand() *cobra.Command {
	return &cobra.Command{
		Use: candidateCommandName, Hidden: true,
		RunE: func(cmd *cobra.Command, args []string) error { return failed(drill.Candidate(cmd.Context(), args)) },
	}
}
