package config

import "github.com/spf13/pflag"

// Outbox is the settings of the relay, which publishes the rows of the table weir_outbox.
type Outbox struct{}

// AddFlags defines the relay's flags for "weir run".
func (o *Outbox) AddFlags(*pflag.FlagSet) {}
