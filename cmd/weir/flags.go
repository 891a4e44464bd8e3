package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weir/weir/internal/base/suggest"
	"github.com/weir/weir/internal/config"
)

// applySources fills in a command's flags from the environment and the config file, before it runs.
func applySources(cmd *cobra.Command, _ []string) error {
	sources, err := loadSources(cmd)
	if err != nil {
		return err
	}
	return sources.Apply(cmd.Flags())
}

func loadSources(cmd *cobra.Command) (*config.Sources, error) {
	var known []string
	for _, other := range cmd.Root().Commands() {
		for _, name := range flagNames(other) {
			if !config.IsCommandLineOnly(other.Flag(name)) {
				known = append(known, name)
			}
		}
	}
	warn := func(line string) { printLine(cmd.ErrOrStderr(), "weir: "+line) }
	return config.Load(cmd.Flags(), known, os.Environ(), warn)
}

func flagNames(cmd *cobra.Command) (names []string) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if f.Name != "help" {
			names = append(names, f.Name)
		}
	})
	return names
}

// explainFlagError rewords pflag's errors, and suggests the flag that may be meant.
func explainFlagError(cmd *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		name := unknown.GetSpecifiedName()
		hint := "--help lists them"
		if config.TakesCommand(cmd.Flags()) {
			hint = "the handler's command goes after --"
		}
		if unknown.GetSpecifiedShortnames() != "" {
			return fmt.Errorf("unknown flag -%s; long flags take two dashes, and %s", name, hint)
		}
		return fmt.Errorf("unknown flag --%s; %s", name, suggest.Hint(name, flagNames(cmd), hint))
	}
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		return fmt.Errorf("--%s: %w", invalid.GetFlag().Name, invalid.Unwrap())
	}
	return err
}

func addJSONFlag(flags *pflag.FlagSet, asJSON *bool) {
	flags.BoolVar(asJSON, "json", false, "print JSON")
}

func addYesFlag(flags *pflag.FlagSet, yes *bool) {
	flags.BoolVarP(yes, "yes", "y", false, "act without asking")
	config.CommandLineOnly(flags, "yes")
}

// nonEmpty returns a parser for a flag that narrows a command. It refuses "", so that an unset variable in a script
// does not widen a purge or a drain to everything. toWiden ends the advice.
func nonEmpty(toWiden string) func(string) (string, error) {
	return func(text string) (string, error) {
		if text == "" {
			return "", errors.New("is empty; leave the flag out " + toWiden)
		}
		return text, nil
	}
}
