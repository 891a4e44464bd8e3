package config

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/pflag"

	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/store"
)

// Outbox is the settings of the relay, which publishes the rows of the table weir_outbox.
type Outbox struct {
	URL       string // of its database; "" for no relay
	BrokerURL string // "" for that of --broker
}

// AddFlags defines the relay's flags for "weir run".
func (o *Outbox) AddFlags(flags *pflag.FlagSet) {
	o.AddURLFlag(flags, "also publish the table weir_outbox of this database")
	o.AddBrokerFlag(flags)
}

// AddURLFlag defines --outbox. purpose begins its help.
func (o *Outbox) AddURLFlag(flags *pflag.FlagSet, purpose string) {
	Define(flags, &o.URL, ParseText, "outbox", "URL", "", purpose+": postgres://, mysql:// or sqlite:///PATH")
}

// AddBrokerFlag defines --outbox-broker.
func (o *Outbox) AddBrokerFlag(flags *pflag.FlagSet) {
	Define(flags, &o.BrokerURL, ParseText, "outbox-broker", "URL", "", "the broker that gets the outbox's events (default that of --broker)")
}

// OpenDB returns the outbox's database, whose Pool the caller closes. It connects to nothing.
func (o *Outbox) OpenDB() (*store.SQL, error) {
	db, err := store.OpenSQL(o.URL)
	if err != nil {
		return nil, fmt.Errorf("--outbox: %w", err)
	}
	return db, nil
}

// Destination returns the broker that gets the events: that of --outbox-broker, or else the one that all of own name.
func (o *Outbox) Destination(own ...Broker) (Broker, error) {
	if o.BrokerURL != "" {
		if drivers.Kind(o.BrokerURL) == "" {
			return Broker{}, errors.New("--outbox-broker must start with " + drivers.Schemes)
		}
		return Broker{URL: o.BrokerURL}, nil
	}
	if slices.ContainsFunc(own, func(b Broker) bool { return b.URL != own[0].URL }) {
		return Broker{}, errors.New("the subscriptions have several brokers; name the one that gets the outbox's events, with --outbox-broker")
	}
	return Broker{URL: own[0].URL, Renames: own[0].Renames, Dialer: own[0].Dialer}, nil
}

// Relay is the configuration of "weir relay".
type Relay struct {
	Outbox      Outbox
	Broker      Broker
	Admin       string // the address of the admin pages, or "" for none
	MetricsOnly bool
	Log         Log
}

// AddFlags defines all flags of "weir relay".
func (r *Relay) AddFlags(flags *pflag.FlagSet) {
	r.Outbox.AddURLFlag(flags, "the database that has the table weir_outbox")
	r.Broker.AddFlags(flags)
	r.Outbox.AddBrokerFlag(flags)
	Define(flags, &r.Admin, ParseAddress, "admin", "address", "", "serve /metrics, /healthz and /readyz on HOST:PORT")
	flags.BoolVar(&r.MetricsOnly, "metrics-only", false, "publish nothing, and serve the outbox's metrics, so that they are there when no relay is")
	r.Log.AddFlags(flags)
}

// Check says what is missing.
func (r *Relay) Check() error {
	switch {
	case r.Outbox.URL == "":
		return errors.New("--outbox is missing; give the database's URL, such as postgres://localhost/shop")
	case r.MetricsOnly && r.Admin == "":
		return errors.New("--metrics-only needs --admin, the address to serve them on")
	}
	return nil
}
