package main

import (
	"errors"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weir/weir/internal/config"
)

// addCompletion adds "weir completion". Cobra's command remembers root's output, so that must be set first.
func addCompletion(root *cobra.Command) {
	completeChoices(root)
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		// Without a shell's name cobra would print the help, which a user would then save as the script.
		completion.RunE = func(*cobra.Command, []string) error { return errors.New("name a shell: bash, zsh, fish or powershell") }
	}
}

// completeChoices has the shell offer the words of each flag that takes one of a few, in cmd and its subcommands.
func completeChoices(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if choices := config.Choices(f); choices != nil {
			_ = cmd.RegisterFlagCompletionFunc(f.Name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
		}
	})
	for _, sub := range cmd.Commands() {
		completeChoices(sub)
	}
}
