package main

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestWatchSaysUnknownWhenALookFails(t *testing.T) {
	for asJSON, want := range map[bool]string{false: "UNKNOWN: weir cannot look: the broker is down", true: `"unknown"`} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), watchInterval*3/2)
			defer cancel()
			var out strings.Builder
			cmd := &cobra.Command{}
			cmd.SetContext(ctx)
			cmd.SetOut(&out)
			flags := statusFlags{watch: true, asJSON: asJSON}
			testkit.Must(t, flags.show(cmd, func(_ context.Context, isFirst bool) (report, error) {
				if isFirst {
					return &status.Status{Verdict: status.Healthy, Unknown: []string{}}, nil
				}
				return nil, errors.New("the broker is down")
			}))
			testkit.Contains(t, out.String(), want, "the broker is down")
		})
	}
}
