package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weir/weir/internal/base/suggest"
)

// Every flag can also be set in the environment and in a YAML file. A flag wins
// over the environment, and that over the file.

const (
	envPrefix  = "WEIR_"
	configFlag = "config"
)

// aliases maps other names of flags to their own.
var aliases = map[string]string{"queue": "topic", "topics": "topic", "queues": "topic", "lease-name": "name", "lease-ttl": "ttl"}

func canonical(name string) string {
	name = strings.ToLower(strings.ReplaceAll(strings.TrimSpace(name), "_", "-"))
	if own, ok := aliases[name]; ok {
		return own
	}
	return name
}

func normalizeFlag(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	return pflag.NormalizedName(canonical(name))
}

func addConfigFlag(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.StringP(configFlag, "c", "", "YAML `file` whose keys are these flags")
}

// addCommandFlag is for the config file and the environment; a command line has --.
func addCommandFlag(flags *pflag.FlagSet, command *[]string) {
	flags.StringArrayVar(command, "command", nil, "")
	flags.Lookup("command").Hidden = true
}

// onlyTyped keeps flags from taking the values that a member's file or environment has
// under the same names, which a command would then send to the whole group.
func onlyTyped(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		flags.Lookup(name).Annotations = map[string][]string{typedOnly: nil}
	}
}

const typedOnly = "typed-only"

func isTypedOnly(f *pflag.Flag) bool {
	_, is := f.Annotations[typedOnly]
	return is
}

func flagNames(commands ...*cobra.Command) []string {
	var names []string
	for _, cmd := range commands {
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if f.Name != "help" {
				names = append(names, f.Name)
			}
		})
	}
	return names
}

func explainFlagError(cmd *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		name := unknown.GetSpecifiedName()
		hint := "--help lists them"
		if cmd.Flags().Lookup("command") != nil {
			hint = "the handler's command goes after --"
		}
		if letters := unknown.GetSpecifiedShortnames(); letters != "" {
			return fmt.Errorf("unknown flag -%s; long flags take two dashes, and %s", name, hint)
		}
		return fmt.Errorf("unknown flag --%s; %s", name, suggest.Hint(name, flagNames(cmd), hint))
	}
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		return fmt.Errorf("--%s: %w", invalid.GetFlag().Name, invalid.Unwrap())
	}
	return err
}

func applySettings(cmd *cobra.Command) error {
	flags := cmd.Flags()
	if flags.Lookup(configFlag) == nil {
		return nil
	}
	var known []string
	for _, other := range cmd.Root().Commands() {
		known = append(known, slices.DeleteFunc(flagNames(other), func(name string) bool { return isTypedOnly(other.Flag(name)) })...)
	}
	if command := flags.Lookup("command"); command != nil && flags.NArg() > 0 {
		command.Changed = true
	}

	var from sources
	for _, pair := range slices.Sorted(slices.Values(os.Environ())) {
		variable, value, _ := strings.Cut(pair, "=")
		name, ours := strings.CutPrefix(variable, envPrefix)
		if value = strings.TrimSpace(value); !ours || value == "" {
			continue
		}
		// Other programs set WEIR_ variables too, Kubernetes for one.
		if name = canonical(name); !slices.Contains(known, name) {
			if meant := suggest.Closest(name, known); meant != "" {
				say(cmd.ErrOrStderr(), fmt.Sprintf("weir: ignoring %s; did you mean %s?", variable, envName(meant)))
			}
			continue
		}
		from.env = append(from.env, setting{name: name, origin: variable, values: strings.Split(value, "\n")})
	}

	path := flags.Lookup(configFlag).Value.String()
	for _, s := range from.env {
		if s.name == configFlag && !flags.Changed(configFlag) {
			path = s.values[0]
		}
	}
	if path != "" {
		var err error
		if from.file, from.entries, err = readConfigFile(path, slices.DeleteFunc(known, func(name string) bool { return name == configFlag })); err != nil {
			return err
		}
	}
	if err := from.choose(cmd); err != nil {
		return err
	}
	return from.applyTo(cmd)
}

func envName(flag string) string {
	return envPrefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// A setting is a flag's value from somewhere else.
type setting struct {
	name   string
	origin string // for errors
	values []string
}

// apply passes over the settings of other commands, so one file serves all.
func apply(flags *pflag.FlagSet, settings []setting) error {
	var errs []error
	seen := map[string]string{}
	// Either kind of handler wins over the other from a weaker source.
	hasHandler := flags.Changed("http") || flags.Changed("command")
	for _, s := range settings {
		if first, twice := seen[s.name]; twice {
			errs = append(errs, fmt.Errorf("%s: already set by %s; keep one", s.origin, first))
			continue
		}
		seen[s.name] = s.origin
		f := flags.Lookup(s.name)
		if f == nil || f.Changed || isTypedOnly(f) || hasHandler && (s.name == "http" || s.name == "command") {
			continue
		}
		if _, isList := f.Value.(pflag.SliceValue); !isList && len(s.values) > 1 {
			errs = append(errs, fmt.Errorf("%s: takes one value, not a list", s.origin))
			continue
		}
		for _, value := range s.values {
			if f.Value.Type() == "bool" {
				value = boolText(value)
			}
			if err := f.Value.Set(value); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", s.origin, err))
			}
			f.Changed = true
		}
	}
	return errors.Join(errs...)
}

func boolText(text string) string {
	switch text = strings.ToLower(text); text {
	case "yes", "on":
		return "true"
	case "no", "off":
		return "false"
	}
	return text
}
