package main

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/ops/incident"
	"github.com/weir/weir/internal/ops/status"
)

const reportTimeout = 90 * time.Second

func reportCommand() *cobra.Command {
	var o oncallFlags
	var path string
	cmd := o.newCommand("report [flags]", "Write one archive for an incident's review",
		`Write one archive for an incident's review: the status, the doctor's findings, the
dead letters' errors, and each member's settings, recent events and stacks. It has
keys, but no secret and no message's body: in an error, the body's words are masked.`, "report GROUP",
		func(cmd *cobra.Command, _ []string) error {
			return o.withMonitor(cmd, func(ctx context.Context, m *status.Monitor) error {
				ctx, cancel := context.WithTimeout(ctx, reportTimeout)
				defer cancel()
				settings := map[string]string{"weir": version(), "broker": brokerurl.Describe(o.url), "group": o.group, "topics": strings.Join(o.topics, ","), "management": brokerurl.Describe(o.management)}
				report, err := incident.Gather(ctx, m, settings)
				if err != nil {
					return err
				}
				for _, what := range report.Missing {
					say(cmd.ErrOrStderr(), "left out: "+what)
				}
				return writeReport(cmd, report, "weir-report-"+member.ServiceOf(o.group)+time.Now().Format("-20060102-150405"), path)
			})
		})
	cmd.Flags().StringVarP(&path, "output", "o", "", "the `file` to write, or - for standard output (default weir-report-GROUP-TIME.tar.gz)")
	onlyTyped(cmd.Flags(), "output")
	return cmd
}

func writeReport(cmd *cobra.Command, report *incident.Report, name, path string) error {
	switch path {
	case "-":
		return report.Write(cmd.OutOrStdout(), name)
	case "":
		path = name + ".tar.gz"
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err = errors.Join(report.Write(file, name), file.Close()); err == nil {
		say(cmd.OutOrStdout(), plain.Text(path))
	}
	return err
}
