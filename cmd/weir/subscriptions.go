package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/base/suggest"
)

// A config file may have several subscriptions. For each, a flag wins over its own keys,
// those over the environment, and that over the keys at the top of the file.

const subscriptionFlag = "subscription"

// processFlags hold for all subscriptions together.
var processFlags = []string{"admin", "admin-token", "log-level", "log-format", subscriptionFlag}

// An entry is a subscription as the file has it.
type entry struct {
	name     string
	settings []setting
}

// sources are the settings from beyond the command line.
type sources struct {
	entries   []entry
	env, file []setting
}

type sourcesKey struct{}

// takesAll marks a command that works on each subscription, where the others need one.
var takesAll = map[string]string{"subscriptions": "all"}

func valuesIn(name string, layers ...[]setting) []string {
	for _, s := range slices.Concat(layers...) {
		if s.name == name {
			return strings.Split(strings.ReplaceAll(strings.Join(s.values, ","), ", ", ","), ",")
		}
	}
	return nil
}

// choose leaves the entries that the command is to work on.
func (s *sources) choose(cmd *cobra.Command) error {
	flags := cmd.Flags()
	if flags.Lookup(subscriptionFlag) == nil {
		s.entries = nil
		return nil
	}
	var names []string
	for _, e := range s.entries {
		names = append(names, e.name)
	}
	asked := flags.Lookup(subscriptionFlag).Value.String()
	if named := valuesIn(subscriptionFlag, s.env, s.file); asked == "" && named != nil {
		asked = named[0]
	}
	switch i := slices.Index(names, asked); {
	case i >= 0:
		s.entries = s.entries[i : i+1]
		return nil
	case asked != "" && names == nil:
		return errors.New("--subscription picks one from a config file, and there is none with subscriptions")
	case asked != "":
		return fmt.Errorf("there is no subscription %q; %s", asked, suggest.Hint(asked, names, "the file has "+strings.Join(names, ", ")))
	case len(names) <= 1 || cmd.Annotations["subscriptions"] != "":
		return nil
	}
	// The group or topic on the command line may say which is meant.
	var typed []setting
	flags.Visit(func(f *pflag.Flag) {
		if f.Name == "group" || f.Name == "topic" {
			typed = append(typed, setting{name: f.Name, values: typedValues(f)})
		}
	})
	s.entries = slices.DeleteFunc(s.entries, func(e entry) bool {
		return slices.ContainsFunc(typed, func(t setting) bool {
			return !slices.Contains(valuesIn(t.name, e.settings, s.env, s.file), t.values[0])
		})
	})
	if shared, ok := sharedBy(s.entries); ok && flags.Changed("group") {
		s.entries = []entry{shared}
	} else if len(s.entries) > 1 {
		return fmt.Errorf("the config file has several subscriptions; pick one with --subscription: %s", strings.Join(names, ", "))
	}
	return nil
}

// sharedBy returns the settings that entries have in common, unless they differ in where their group is.
func sharedBy(entries []entry) (shared entry, ok bool) {
	for _, e := range entries {
		for _, s := range e.settings {
			differs := slices.ContainsFunc(entries, func(other entry) bool {
				return !slices.Equal(valuesIn(s.name, other.settings), valuesIn(s.name, e.settings))
			})
			if differs && (s.name == "broker" || s.name == "rename") {
				return entry{}, false
			} else if !differs && valuesIn(s.name, shared.settings) == nil {
				shared.settings = append(shared.settings, s)
			}
		}
	}
	return shared, len(entries) > 1
}

func typedValues(f *pflag.Flag) []string {
	if list, ok := f.Value.(pflag.SliceValue); ok && len(list.GetSlice()) > 0 {
		return list.GetSlice()
	}
	return []string{f.Value.String()}
}

// applyTo takes the one entry that may be left, unless the command has them all to deal with.
func (s *sources) applyTo(cmd *cobra.Command) error {
	var own []setting
	if cmd.Annotations["subscriptions"] != "" {
		cmd.SetContext(context.WithValue(cmd.Context(), sourcesKey{}, s))
	} else if len(s.entries) == 1 {
		own = s.entries[0].settings
	}
	return applyAll(cmd.Flags(), own, s.env, s.file)
}

func applyAll(flags *pflag.FlagSet, layers ...[]setting) error {
	for _, layer := range layers {
		if err := apply(flags, layer); err != nil {
			return err
		}
	}
	return nil
}

// subscriptions returns the flags of each, or r alone where the file has none.
func (r *runFlags) subscriptions(cmd *cobra.Command, command []string) (all []*runFlags, err error) {
	s, _ := cmd.Context().Value(sourcesKey{}).(*sources)
	if len(command) > 0 {
		r.command = command
	}
	if len(s.entries) == 0 {
		return []*runFlags{r}, nil
	}
	for _, e := range s.entries {
		one, flags := &runFlags{subscription: e.name}, pflag.NewFlagSet(e.name, pflag.ContinueOnError)
		one.addFlags(flags)
		cmd.Flags().Visit(func(typed *pflag.Flag) {
			f := flags.Lookup(typed.Name)
			if f == nil {
				return
			}
			// They have been parsed once, so this cannot fail.
			if list, ok := f.Value.(pflag.SliceValue); ok {
				_ = list.Replace(slices.Clone(typedValues(typed)))
			} else {
				_ = f.Value.Set(typed.Value.String())
			}
			f.Changed = true
		})
		if len(command) > 0 {
			one.command, flags.Lookup("command").Changed = command, true
		}
		all, err = append(all, one), errors.Join(err, applyAll(flags, e.settings, s.env, s.file))
	}
	return all, err
}

// explain names the subscription on each line of an error.
func (r *runFlags) explain(err error) error {
	if err == nil || r.subscription == "" {
		return err
	}
	about := "subscription " + r.subscription + ": "
	return errors.New(about + strings.ReplaceAll(err.Error(), "\n", "\n"+about))
}

// checkApart refuses subscriptions that would take each other's messages, lease or replays. Their Configs are resolved.
func checkApart(all []*runFlags) error {
	type user struct {
		*runFlags
		owner string
	}
	users := map[[2]string]user{}
	var errs []error
	use := func(r *runFlags, place, thing, owner, fix string) {
		key := [2]string{brokerurl.Describe(place), thing}
		if first, twice := users[key]; twice && first.runFlags != r && (owner == "" || owner != first.owner) && len(errs) < maxErrors {
			errs = append(errs, fmt.Errorf("the subscriptions %s and %s would both have %s; %s", first.subscription, r.subscription, thing, fix))
		} else if !twice {
			users[key] = user{r, owner}
		}
	}
	for _, r := range all {
		traits, group := r.cfg.Broker.Traits(), plain.Name(r.cfg.Group)
		for _, topic := range r.cfg.Topics {
			if traits.Log {
				use(r, r.url, "topic "+plain.Name(topic)+" in group "+group, "", "each would get only some of its messages, so give each its own group")
			} else if !r.cfg.CanaryFleet {
				use(r, r.url, "queue "+plain.Name(topic), "", "each would get only some of its messages, so give each its own queue")
			}
		}
		if r.kafka.InstanceID != "" {
			use(r, r.url, "the instance id "+r.kafka.InstanceID+" in group "+group, "", "give each its own")
		}
		if r.lease.url != "" {
			use(r, r.lease.url, "the lease "+plain.Name(r.leaseName()), "", "only one could lead, so give each its own name")
		}
		plan, _ := r.cfg.Plan(1) // it has been resolved
		for _, res := range plan.Resources {
			if traits.Names[res.Role] == "" || res.Kind == "exchange" || res.Role == broker.RoleCollector {
				continue
			}
			owner := string(res.Role) + " " + res.Of
			if res.Of == "" || traits.Log && slices.Contains(r.cfg.Topics, res.Of) {
				owner += " " + r.cfg.Group
			}
			use(r, r.url, res.String(), owner, "put {group} or {topic} into the name for "+string(res.Role))
		}
	}
	return errors.Join(errs...)
}
