package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version returns the module's version, which Go takes from a tag or the commit, with Go's own version and the platform.
func version() string {
	module := "(devel)"
	if build, ok := debug.ReadBuildInfo(); ok {
		module = build.Main.Version
	}
	return fmt.Sprintf("%s %s %s/%s", module, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print weir's version", Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) { printLine(cmd.OutOrStdout(), "weir "+version()) },
	}
}
