package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/config"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/ops/incident"
	"github.com/weir/weir/internal/ops/status"
)

const reportTimeout = 90 * time.Second

type reportFlags struct {
	monitorFlags
	output string
}

func reportCommand() *cobra.Command {
	var r reportFlags
	cmd := &cobra.Command{
		Use:   "report [flags]",
		Short: "Write one archive for an incident's review",
		Long: `Write one archive for an incident's review: the status, the doctor's findings, the
dead letters' errors, and each member's settings, recent events and stacks. It has
keys, but no secret and no message's body: in an error, the body's words are masked.`,
		Example: "  weir report" + exampleGroup,
		Args:    cobra.NoArgs,
		RunE:    r.withMonitor(r.run),
	}
	flags := cmd.Flags()
	r.addFlags(flags)
	r.registry.AddFlags(flags)
	flags.StringVarP(&r.output, "output", "o", "", "the `file` to write, or - for standard output (default weir-report-GROUP-TIME.tar.gz)")
	config.CommandLineOnly(flags, "output")
	return cmd
}

func (r *reportFlags) run(cmd *cobra.Command, monitor *status.Monitor) error {
	ctx, cancel := context.WithTimeout(cmd.Context(), reportTimeout)
	defer cancel()
	report, err := incident.Gather(ctx, monitor, map[string]string{
		"weir":       version(),
		"broker":     brokerurl.Describe(r.broker.URL),
		"group":      r.group,
		"topics":     cmp.Or(strings.Join(r.broker.Topics, ","), r.broker.TopicPattern),
		"management": brokerurl.Describe(r.management),
	})
	if err != nil {
		return err
	}
	for _, what := range report.Missing {
		printLine(cmd.ErrOrStderr(), "left out: "+what)
	}

	name := "weir-report-" + member.ServiceOf(r.group) + time.Now().Format("-20060102-150405")
	if r.output == "-" {
		return report.Write(cmd.OutOrStdout(), name)
	}
	path := cmp.Or(r.output, name+".tar.gz")
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(report.Write(file, name), file.Close()); err != nil {
		return err
	}
	printLine(cmd.OutOrStdout(), plain.Text(path))
	return nil
}
