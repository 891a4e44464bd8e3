package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/weir/weir/internal/demo"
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
	cmd.Flags().BoolVar(&keep, "keep", false, "leave the broker up afterwards, to try your own handler on it")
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
		bar.show(p.Done+p.Dead, p.Total, fmt.Sprintf("%d running, %s, %s", p.Running, plural(p.Failed, "failure"), plural(p.Dead, "dead letter")))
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

	say(out, fmt.Sprintf("\nThe broker stays up until Ctrl-C, at %s\nTry your own handler from another terminal:\n", shop.URL))
	say(out, fmt.Sprintf("  weir run --broker %s --topic %s --group mine -- awk 1", shop.URL, demo.Topic))
	<-ctx.Done()
	return nil
}

// A progressBar redraws one line on a terminal, and elsewhere prints a line a second.
type progressBar struct {
	out      io.Writer
	terminal bool
	line     string
	printed  time.Time
}

func newProgressBar(out io.Writer) *progressBar {
	file, ok := out.(*os.File)
	return &progressBar{out: out, terminal: ok && term.IsTerminal(int(file.Fd()))}
}

const (
	barWidth  = 20
	clearLine = "\r\x1b[K"
)

func (b *progressBar) show(done, total int, detail string) {
	filled := barWidth * done / max(1, total)
	b.line = fmt.Sprintf("[%s%s] %d/%d  %s", strings.Repeat("#", filled), strings.Repeat(".", barWidth-filled), done, total, detail)
	if b.terminal {
		_, _ = io.WriteString(b.out, clearLine+b.line)
	} else if time.Since(b.printed) >= time.Second && done < total {
		b.printed = time.Now()
		say(b.out, b.line)
	}
}

func (b *progressBar) note(text string) {
	if b.terminal {
		text = clearLine + text
	}
	say(b.out, text)
}

func (b *progressBar) finish() { b.note(b.line) }
