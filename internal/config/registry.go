package config

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/schema"
)

const registryFlag = "schema-registry"

// Registry is the setting that names a schema registry. As with a broker, its login and TLS are part of the URL.
type Registry struct {
	URL string // "" for none
}

// AddFlags defines --schema-registry.
func (r *Registry) AddFlags(flags *pflag.FlagSet) {
	Define(flags, &r.URL, ParseText, registryFlag, "URL", "", "decode Avro, Protobuf and JSON Schema to JSON, with the registry at http[s]://[USER:PASSWORD@]HOST:PORT")
}

// Open returns the registry's Decoder, or nil without the flag. It connects to nothing.
func (r *Registry) Open() (broker.Decoder, error) {
	if r.URL == "" {
		return nil, nil
	}
	registry, err := schema.Open(r.URL)
	if err != nil {
		return nil, fmt.Errorf("--schema-registry: %w", err)
	}
	return registry, nil
}

// openRegistry sets the decoder of s.Consumer. It comes before the handlers are made, since a raw body is no JSON.
func (s *Subscription) openRegistry() (err error) {
	if s.Consumer.RawBody && s.registry.URL == "" {
		return errors.New("--raw-body needs --schema-registry; without that, the handler gets the original bytes anyway")
	}
	if s.Consumer.RawBody {
		s.handler.contentType = cmp.Or(s.handler.contentType, "application/octet-stream")
	}
	s.Consumer.Decoder, err = s.registry.Open()
	return err
}
