package main

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"regexp"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/config"
	"github.com/weir/weir/internal/daemon"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/demo"
)

func demoCommand() *cobra.Command {
	var keep bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "See weir at work, with nothing installed",
		Long: `Run order events through the real consumer, on a Kafka-protocol broker inside
this process. One order is slow, one fails now and then, and one event always
fails. At the end, weir's promises are checked against what the handler saw.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return failed(runDemo(cmd, keep)) },
	}
	cmd.Flags().BoolVar(&keep, "keep", false, "afterwards keep the broker running, with a busy group and its dashboard")
	return cmd
}

func runDemo(cmd *cobra.Command, keep bool) error {
	out := cmd.OutOrStdout()
	shop, err := demo.Open(cmd.Context())
	if err != nil {
		return err
	}
	defer shop.Close()
	printLine(out, shop.Intro())

	bar := newProgressBar(out)
	report, err := shop.Run(cmd.Context(), bar.printAbove, func(p demo.Progress) {
		bar.show(p.Done+p.Dead, p.Total, fmt.Sprintf("%d running, %s, %s", p.Running, plain.Count(p.Failed, "failure"), plain.Count(p.Dead, "dead letter")))
	})
	bar.finish()
	if err != nil {
		return err
	}
	if err := printChecks(out, report); err != nil {
		return err
	}
	if !keep {
		printLine(out, "\nNext, keep the broker running, to see the dashboard and try a handler of your own:\n\n  "+invocation()+" demo --keep")
		return nil
	}
	return shop.RunLive(cmd.Context(), func() error { return serveDemo(cmd, shop) })
}

// printChecks prints the verdict on each promise, and returns an error if one was broken.
func printChecks(out io.Writer, report demo.Report) (err error) {
	printLine(out, "\n"+report.Summary)
	for _, check := range report.Checks {
		if check.Err != nil {
			printLine(out, fmt.Sprintf("  BROKEN  %-12s %v", check.Promise, check.Err))
			err = fmt.Errorf("the promise %s was broken", check.Promise)
		} else {
			printLine(out, fmt.Sprintf("  passed  %-12s %s", check.Promise, check.Meaning))
		}
	}
	return err
}

// serveDemo serves the live group's dashboard, says what to try, and waits for Ctrl-C.
func serveDemo(cmd *cobra.Command, shop *demo.Shop) error {
	log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	token := daemon.NewToken(config.Tokens{}, true) // It opens only made-up data, so it may be shown anywhere.
	link, stop, err := daemon.ServeDashboard(status.Target{Broker: shop.Broker(), Group: demo.LiveGroup}, "localhost:0", token, log)
	if err != nil {
		return err
	}
	defer stop()

	out := cmd.OutOrStdout()
	printLine(out, "\nA busy shop now runs until Ctrl-C, with a stuck key to skip and dead letters to replay. Its dashboard:\n\n  "+link)
	printLine(out, fmt.Sprintf("\nThe broker is at %s\nFrom another terminal in this directory, ask how the shop is doing, or try a handler of your own:\n", shop.URL))
	printLine(out, fmt.Sprintf("  %s status --broker %s --group %s", invocation(), shop.URL, demo.LiveGroup))
	printLine(out, fmt.Sprintf("  %s run --broker %s --topic %s --group mine -- awk 1", invocation(), shop.URL, demo.Topic))
	<-cmd.Context().Done()
	return nil
}

// invocation returns the words that start this program again from a shell. Whoever tries the demo may not have installed weir.
func invocation() string {
	fromModule := ""
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Sum != "" {
		fromModule = build.Main.Version
	}
	return invocationOf(os.Args[0], fromModule)
}

// builtByGoRun matches where "go run" keeps a program: in a temporary directory, or in the build cache.
var builtByGoRun = regexp.MustCompile(`/go-build\d+/|/[0-9a-f]{64}-d/`)

// invocationOf is invocation for the program's first argument. moduleVersion is "" for a program that was built from a checkout.
func invocationOf(program, moduleVersion string) string {
	const pkg = "github.com/weir/weir/cmd/weir"
	if !builtByGoRun.MatchString(program) {
		return plain.Word(program) // as the user typed it
	}
	if moduleVersion != "" {
		return "go run " + pkg + "@" + moduleVersion
	}
	if _, err := os.Stat("cmd/weir"); err == nil {
		return "go run ./cmd/weir"
	}
	return "go run " + pkg
}
