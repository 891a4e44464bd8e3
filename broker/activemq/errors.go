package activemq

import (
	"errors"
	"fmt"
	"strings"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/drivererr"
	"github.com/weir/weir/internal/base/brokerurl"
)

// Only other settings can cure these.
var (
	errLogin     = errors.New("check the user and password in the URL")
	errMechanism = errors.New("check the URL's user and sasl against this listener")
)

// classifyLogin gives a type to an error of the AMQP handshake. The client has only text for those of SASL.
func classifyLogin(err error) error {
	switch text := err.Error(); {
	case errors.Is(classify(err), broker.ErrDenied):
		return fmt.Errorf("%w: the broker refuses the login", errLogin)
	case strings.Contains(text, "auth failed"):
		return fmt.Errorf("%w: %w", errLogin, err)
	case strings.Contains(text, "no supported auth mechanism"):
		return fmt.Errorf("%w: %w", errMechanism, err)
	}
	return err
}

// misconfigured adds the fix to an error that only other settings can cure, and returns nil for any other.
func misconfigured(err error) error {
	if errors.Is(err, errLogin) || errors.Is(err, errMechanism) {
		return err
	}
	return brokerurl.ExplainTLS(err)
}

// A wrongAddressError is Artemis's answer to ADDRESS::QUEUE for a queue that is bound to another address.
type wrongAddressError struct{ error }

func (e wrongAddressError) Unwrap() error { return e.error }

// classify gives an error the meaning that it has on every broker.
func classify(err error) error {
	remote, ok := errors.AsType[*amqp.Error](err)
	switch {
	case !ok, errors.Is(err, broker.ErrDenied), errors.Is(err, broker.ErrNoDestination):
		return err
	case remote.Condition == amqp.ErrCondUnauthorizedAccess:
		return fmt.Errorf("%w: %w", broker.ErrDenied, err)
	case remote.Condition != amqp.ErrCondNotFound:
		return err
	}
	// Artemis has one condition for this and for a queue that does not exist.
	if strings.Contains(remote.Description, "does not exist for address") {
		err = wrongAddressError{err}
	}
	return fmt.Errorf("%w: %w", broker.ErrNoDestination, err)
}

// prefix names the driver in each error that leaves the package.
var prefix = drivererr.Prefix{Driver: "activemq", Explain: classify}
