package main

import (
	"crypto/rand"
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/demo"
)

func demoCommand() *cobra.Command {
	var keep bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "See weir at work, with nothing installed",
		Long: `Run order events through the real consumer, on a Kafka-protocol broker inside
this process. One order is slow, one is flaky and one event is poison. At the
end a checker judges the record of what the handler saw.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return failed(runDemo(cmd, keep)) },
	}
	cmd.Flags().BoolVar(&keep, "keep", false, "then leave the broker up, with a busy group and its dashboard")
	return cmd
}

func runDemo(cmd *cobra.Command, keep bool) error {
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	shop, err := demo.Open(ctx)
	if err != nil {
		return err
	}
	defer shop.Close()
	say(out, shop.Intro())

	bar := newProgressBar(out)
	report, err := shop.Run(ctx, bar.note, func(p demo.Progress) {
		bar.show(p.Done+p.Dead, p.Total, fmt.Sprintf("%d running, %s, %s", p.Running, plain.Count(p.Failed, "failure"), plain.Count(p.Dead, "dead letter")))
	})
	bar.finish()
	if err != nil {
		return err
	}

	say(out, "\n"+report.Summary)
	for _, check := range report.Checks {
		if check.Err != nil {
			say(out, fmt.Sprintf("  BROKEN  %-12s %v", check.Promise, check.Err))
			err = fmt.Errorf("the promise %s was broken", check.Promise)
		} else {
			say(out, fmt.Sprintf("  held    %-12s %s", check.Promise, check.Meaning))
		}
	}
	if err != nil || !keep {
		return err
	}

	return shop.Trade(ctx, func() error {
		log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
		token := dashboardToken{secret: rand.Text(), inLink: true} // it opens only the made-up shop
		link, stop, err := serveBoard(status.Target{Broker: shop.Broker(), Group: demo.TradeGroup}, "localhost:0", token, log)
		if err != nil {
			return err
		}
		defer stop()
		say(out, "\nA busy shop now runs until Ctrl-C, with a stuck key to skip and dead letters to replay. Its dashboard:\n\n  "+link)
		say(out, fmt.Sprintf("\nThe broker is at %s\nFrom another terminal, ask why it is stuck, or try your own handler:\n", shop.URL))
		say(out, fmt.Sprintf("  weir status --broker %s --group %s", shop.URL, demo.TradeGroup))
		say(out, fmt.Sprintf("  weir run --broker %s --topic %s --group mine -- awk 1", shop.URL, demo.Topic))
		<-ctx.Done()
		return nil
	})
}
