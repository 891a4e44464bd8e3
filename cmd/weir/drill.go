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
	"github.com/weir/weir/internal/config"
	"github.com/weir/weir/internal/verify/drill"
	"github.com/weir/weir/internal/verify/embedded"
)

type drillFlags struct {
	broker   config.Broker
	lease    config.Lease
	unfenced bool
	faults   []string
	rounds   int
	crowd    int
	soak     time.Duration
	timeline string
	restart  string
	producer string
	asJSON   bool
}

func drillCommand() *cobra.Command {
	d := drillFlags{timeline: "weir-drill.html"}
	cmd := &cobra.Command{
		Use:   "drill [flags]",
		Short: "Put weir's promises to the test on your broker",
		Long: `Start three real members on a scratch topic. Restart, kill, freeze and disconnect
them, and have their handler get stuck, meet poison messages and fail. Then judge
each promise from the record of what the handler saw: held, broken, or inconclusive
if its fault met no work in progress. The exit code is 0 only if all held.

Without --broker it uses an embedded one. It publishes about 50 MB, takes one to
two minutes, and removes its topics, all named weir-drill-*, at the end.

--restart adds a restart of the broker, by a program of yours. --producer has a
program publish a part of the input, such as one on the broker's own client: it
gets the topic as its last argument, and lines of a key, a tab and a body.

With --lease, three candidates also write through a fence, while their leader is
killed, frozen, cut off from the store and stopped.

--faults fleet runs the scenarios of a fleet instead: takeovers, ghosts, a slow
network, weights, canaries and commands. At full size they take 20 to 25 minutes.`,
		Example: `  weir drill --broker kafka://localhost:9092
  weir drill --lease etcd://localhost:2379 --faults leader
  weir drill --broker amqp://localhost --faults takeover,weights --rounds 3`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return d.run(cmd) },
	}
	flags := cmd.Flags()
	d.broker.AddURLFlags(flags)
	d.lease.AddFlags(flags, "add the leader faults, with a lease in this store")
	flags.BoolVar(&d.unfenced, "no-fence", false, "with --lease: write without the fence, to see the split brain that it prevents")
	flags.StringSliceVar(&d.faults, "faults", nil, "run only the faults and scenarios of these `names`: "+strings.Join(drill.Names(), ", "))
	config.Define(flags, &d.restart, config.ParseText, "restart", "command", "", "a program and its arguments, which restarts the broker and returns when it is back")
	config.Define(flags, &d.producer, config.ParseText, "producer", "command", "", "a program and its arguments, which publishes lines of KEY<tab>BODY")
	config.Define(flags, &d.rounds, config.ParseCount, "rounds", "N", strconv.Itoa(drill.DefaultRounds), "how often a scenario repeats each fault that it times")
	config.Define(flags, &d.soak, config.ParseDuration, "soak", "duration", "5m", "how long the scenario jitter lasts")
	config.Define(flags, &d.crowd, config.ParseCount, "crowd", "N", strconv.Itoa(drill.DefaultCrowd), "how many members the scenario scale simulates")
	config.Define(flags, &d.timeline, config.ParseText, "timeline", "file", d.timeline, "where to write the HTML timeline")
	flags.BoolVar(&d.asJSON, "json", false, "print the report as JSON")
	return cmd
}

// check refuses flags that do not fit each other, and a wrong --lease, before anything starts.
func (d *drillFlags) check() (err error) {
	for i, name := range d.faults {
		if d.faults[i], err = config.OneOf(drill.Names()...)(strings.TrimSpace(name)); err != nil {
			return fmt.Errorf("--faults: %w", err)
		}
	}
	if slices.Contains(d.faults, drill.RestartFault) && d.restart == "" {
		return errors.New("--faults restart needs --restart, with a program that restarts the broker")
	}
	if d.lease.URL == "" {
		if d.unfenced || d.lease.TTL != 0 || slices.ContainsFunc(d.faults, drill.NeedsLease) {
			return errors.New("the leader faults, --ttl and --no-fence need --lease")
		}
		return nil
	}
	d.lease.Name = "weir-drill"
	_, store, err := d.lease.Open(slog.Default())
	if err != nil {
		return err
	}
	return store.Close()
}

func (d *drillFlags) run(cmd *cobra.Command) error {
	if err := d.check(); err != nil {
		return err
	}
	if d.broker.URL == "" {
		server, err := embedded.Start()
		if err != nil {
			return failed(err)
		}
		defer server.Close()
		d.broker.URL = server.URL
	}
	b, err := d.broker.Open()
	if err != nil {
		return err
	}
	defer func() { _ = b.Close() }()
	cfg, err := d.drillConfig(b, cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	// The file is opened now, so that a wrong path shows at once, and emptied only once there is a new timeline.
	page, err := os.OpenFile(d.timeline, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return fmt.Errorf("--timeline: %w", err)
	}
	defer func() { _ = page.Close() }()

	report, err := drill.Run(cmd.Context(), cfg)
	if err != nil {
		return failed(err)
	}
	if d.asJSON {
		err = json.NewEncoder(cmd.OutOrStdout()).Encode(report)
	} else {
		printReport(cmd.OutOrStdout(), report, d.timeline)
	}
	err = errors.Join(err, page.Truncate(0), report.WriteTimeline(page))
	if err == nil && !report.AllHeld() {
		err = errors.New("not every promise held")
	}
	return failed(err)
}

func (d *drillFlags) drillConfig(b broker.Broker, progress io.Writer) (drill.Config, error) {
	direct := !drivers.TakesDialer(d.broker.URL)
	faults, err := drill.Expand(d.faults, b.Traits(), direct)
	if err != nil {
		return drill.Config{}, fmt.Errorf("--faults: %w", err)
	}
	self, err := os.Executable()
	if err != nil {
		return drill.Config{}, failed(err)
	}
	cfg := drill.Config{
		URL: d.broker.URL, Broker: b, Direct: direct, Member: []string{self, drill.MemberCommand},
		Faults: faults, Rounds: d.rounds, Soak: d.soak, Crowd: d.crowd,
		Restart: strings.Fields(d.restart), Producer: strings.Fields(d.producer),
		Open: func(dial broker.Dialer) (broker.Broker, error) {
			settings := d.broker
			settings.Dialer = dial
			return settings.Open()
		},
		Log: func(line string) { printLine(progress, line) },
	}
	if d.lease.URL != "" {
		cfg.Lease = &drill.LeaseConfig{URL: d.lease.URL, TTL: d.lease.TTL, Candidate: []string{self, drill.CandidateCommand}, Unfenced: d.unfenced}
	}
	return cfg, nil
}

func printReport(out io.Writer, r *drill.Report, timeline string) {
	heading := "\nRecovery\n"
	for _, f := range r.Faults {
		if f.Recovery > 0 && f.Scenario == "" {
			printLine(out, fmt.Sprintf("%s  %-13s %5.1f s", heading, f.Name, f.Recovery.Seconds()))
			heading = ""
		}
	}
	printLine(out, "\nPromises on "+r.Subject())
	for _, p := range r.Promises {
		printLine(out, fmt.Sprintf("  %-13s %-12s %s", p.Verdict, p.Name, strings.ReplaceAll(p.Evidence, "\n", "; ")))
	}
	if r.Stopped != "" {
		printLine(out, "\nThe drill ended early: "+r.Stopped)
	}
	printLine(out, "\nThe timeline is in "+timeline)
}

// drillMemberCommand is the hidden command that the drill starts for each member.
// It is "weir run", with its link to the broker, its CPU and its memory in the drill's hands.
func drillMemberCommand() *cobra.Command {
	var cfg config.Run
	cmd := &cobra.Command{
		Use: drill.MemberCommand, Hidden: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			for _, s := range cfg.Subscriptions {
				if drivers.TakesDialer(s.Broker.URL) {
					s.Broker.Dialer = drill.RelayDialer()
				}
			}
			stop := drill.LoadCPUIfAsked()
			defer stop()
			stopLeak := drill.LeakWhenAsked()
			defer stopLeak()
			return runDaemon(cmd, &cfg)
		},
	}
	addRunFlags(cmd, &cfg)
	return cmd
}

// drillCandidateCommand is the hidden command that the drill starts for each candidate of the leader faults.
func drillCandidateCommand() *cobra.Command {
	return &cobra.Command{
		Use: drill.CandidateCommand, Hidden: true,
		RunE: func(cmd *cobra.Command, args []string) error { return failed(drill.Candidate(cmd.Context(), args)) },
	}
}
