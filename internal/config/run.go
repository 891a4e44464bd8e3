package config

import (
	"errors"
	"slices"

	"github.com/spf13/pflag"
)

// Run is the configuration of "weir run": one process with one or more subscriptions.
type Run struct {
	Process

	// Subscriptions is set by Apply. It has one with no name if the config file lists none.
	Subscriptions []*Subscription

	unnamed Subscription // what the command's own flags are bound to
}

// Process is the settings that hold for all subscriptions together.
type Process struct {
	Admin  string // the address of the admin pages, or "" for none
	Tokens Tokens
	Log    Log
	Outbox Outbox
}

// AddFlags defines all flags of "weir run".
func (r *Run) AddFlags(flags *pflag.FlagSet) {
	r.unnamed.addFlags(flags)
	r.addFlags(flags)
}

// Apply fills in what the command line has left open, and sets r.Subscriptions.
// command is the handler's command from after "--", if there is one.
func (r *Run) Apply(sources *Sources, command []string) error {
	flags := r.unnamed.flags
	entries, err := sources.namedEntries(flags)
	if err != nil {
		return err
	}
	r.unnamed.setCommand(command)
	if err := sources.apply(flags, nil); err != nil {
		return err
	}
	if len(entries) == 0 {
		r.Subscriptions = []*Subscription{&r.unnamed}
		return nil
	}

	var errs []error
	for _, e := range entries {
		s := &Subscription{Name: e.name}
		s.addFlags(pflag.NewFlagSet(e.name, pflag.ContinueOnError))
		copyTypedFlags(s.flags, flags)
		s.setCommand(command)
		errs = append(errs, sources.apply(s.flags, e.settings))
		r.Subscriptions = append(r.Subscriptions, s)
	}
	return errors.Join(errs...)
}

// ApplyOne is Apply for a command that works on one subscription, which it picks as Sources.Apply does.
func (r *Run) ApplyOne(sources *Sources) error {
	r.Subscriptions = []*Subscription{&r.unnamed}
	return sources.Apply(r.unnamed.flags)
}

// copyTypedFlags gives the flags in to the values that were typed on the command line for those in from.
func copyTypedFlags(to, from *pflag.FlagSet) {
	from.Visit(func(typed *pflag.Flag) {
		f := to.Lookup(typed.Name)
		if f == nil {
			return
		}
		// The values have been parsed once, so this cannot fail.
		if list, ok := f.Value.(pflag.SliceValue); ok {
			_ = list.Replace(slices.Clone(typedValues(typed)))
		} else {
			_ = f.Value.Set(typed.Value.String())
		}
		f.Changed = true
	})
}

// processKeys returns the keys that belong at the top of a config file, and in no subscription.
func processKeys() []string {
	keys := []string{subscriptionsKey, subscriptionFlag}
	var flags pflag.FlagSet
	new(Process).addFlags(&flags)
	flags.VisitAll(func(f *pflag.Flag) { keys = append(keys, f.Name) })
	return keys
}
