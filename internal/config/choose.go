package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/weir/weir/internal/base/suggest"
)

// This file decides which of the config file's subscriptions a command works on.

// namedEntries returns the subscription that --subscription names, or all of them without that flag.
// It returns none for a command that has no such flag.
func (s *Sources) namedEntries(flags *pflag.FlagSet) ([]entry, error) {
	f := flags.Lookup(subscriptionFlag)
	if f == nil {
		return nil, nil
	}
	name := f.Value.String()
	if fromSources := itemsOf(subscriptionFlag, s.env, s.file); name == "" && fromSources != nil {
		name = fromSources[0]
	}
	if name == "" {
		return s.entries, nil
	}
	if len(s.entries) == 0 {
		return nil, errors.New("--subscription picks one from a config file, and there is none with subscriptions")
	}
	names := s.entryNames()
	i := slices.Index(names, name)
	if i < 0 {
		return nil, fmt.Errorf("there is no subscription %q; %s", name, suggest.Hint(name, names, "the file has "+strings.Join(names, ", ")))
	}
	return []entry{s.entries[i]}, nil
}

func (s *Sources) entryNames() (names []string) {
	for _, e := range s.entries {
		names = append(names, e.name)
	}
	return names
}

// chooseOne returns the keys of the subscription that a command for one group is to use, or nil if there is none.
// Among several, --group and --topic on the command line decide. If several are of that group, it returns the keys that they share.
func (s *Sources) chooseOne(flags *pflag.FlagSet) ([]setting, error) {
	entries, err := s.namedEntries(flags)
	if err != nil {
		return nil, err
	}
	if len(entries) > 1 {
		entries = slices.DeleteFunc(slices.Clone(entries), func(e entry) bool { return !s.matchesCommandLine(e, flags) })
	}
	switch len(entries) {
	case 0:
		return nil, nil
	case 1:
		return entries[0].settings, nil
	}
	if shared, ok := sharedSettings(entries); ok && flags.Changed("group") {
		return shared, nil
	}
	return nil, fmt.Errorf("the config file has several subscriptions; pick one with --subscription: %s", strings.Join(s.entryNames(), ", "))
}

// matchesCommandLine reports whether a subscription has the group and the first topic that were typed, if any were.
func (s *Sources) matchesCommandLine(e entry, flags *pflag.FlagSet) bool {
	for _, name := range []string{"group", "topic"} {
		if flags.Changed(name) && !slices.Contains(itemsOf(name, e.settings, s.env, s.file), typedValues(flags.Lookup(name))[0]) {
			return false
		}
	}
	return true
}

// sharedSettings returns the settings that all entries have in common. It reports false if they differ in
// their broker or in --rename, because one command could then not reach them all.
func sharedSettings(entries []entry) (shared []setting, ok bool) {
	for _, e := range entries {
		for _, s := range e.settings {
			differs := slices.ContainsFunc(entries, func(other entry) bool {
				return !slices.Equal(itemsOf(s.name, other.settings), itemsOf(s.name, e.settings))
			})
			if differs && (s.name == "broker" || s.name == "rename") {
				return nil, false
			}
			if _, have := find(s.name, shared); !differs && !have && s.routes == nil {
				shared = append(shared, s)
			}
		}
	}
	return shared, true
}
