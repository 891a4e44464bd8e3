package pulsar

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/internal/base/brokerurl"
)

var errLogin = errors.New("check the URL's token or certificate")

// A schemaError says that a topic enforces a schema which the producer does not have.
type schemaError struct{ error }

func (e schemaError) Unwrap() error { return e.error }

func isSchemaRefusal(err error) bool {
	_, ok := errors.AsType[schemaError](err)
	return ok
}

// classify gives a type to an error of Pulsar's client, which passes the broker's error codes on only as
// text. It is applied where the client returns the error, and nothing else reads that text.
func classify(err error) error {
	if err == nil {
		return nil
	}
	switch text := err.Error(); {
	case strings.Contains(text, "ConsumerBusy"), strings.Contains(text, "ConsumerAssignError"):
		return session.ErrTaken
	case strings.Contains(text, "AuthorizationError"):
		return fmt.Errorf("%w: %w", broker.ErrDenied, err)
	case strings.Contains(text, "IncompatibleSchema"):
		return schemaError{err}
	}
	return err
}

// misconfigured adds the fix to an error that only other settings can cure, and returns nil for any other.
func misconfigured(err error) error {
	if errors.Is(err, errLogin) {
		return err
	}
	return brokerurl.ExplainTLS(err)
}

// named puts the driver's name before an error that leaves the package. It returns nil for nil.
func named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("pulsar: %w", cmp.Or(misconfigured(err), err))
}

// ofTopic is named for an error about one topic.
func ofTopic(name string, err error) error {
	if err == nil {
		return nil
	}
	return named(fmt.Errorf("topic %q: %w", name, err))
}
