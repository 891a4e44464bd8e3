package kafka

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/drivererr"
	"github.com/weir/weir/internal/base/brokerurl"
)

// misconfigured adds the fix to an error that only other settings can cure, and
// returns nil for any other.
func misconfigured(err error) error {
	switch {
	case errors.Is(err, errClientRefused), errors.Is(err, errIssuerUnknown), errors.Is(err, errTokenRefused), errors.Is(err, errNoRegion):
		return err
	case isLoginThrottled(err):
		return nil
	case errors.Is(err, kerr.FencedInstanceID):
		return fmt.Errorf("another process has joined with this instance id; give each its own: %w", err)
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		return fmt.Errorf("check the user and password in the URL, or on MSK the AWS credentials and their policy: %w", err)
	case errors.Is(err, kerr.UnsupportedSaslMechanism), errors.Is(err, kerr.IllegalSaslState):
		return fmt.Errorf("check the URL's sasl against this listener: %w", err)
	case errors.Is(err, kerr.InvalidSessionTimeout):
		return fmt.Errorf("set the URL's session_timeout, or --session-timeout, within the broker's limits: %w", err)
	}
	return brokerurl.ExplainTLS(err)
}

// classify gives an error the meaning that it has on every broker.
func classify(err error) error {
	switch {
	case errors.Is(err, kerr.UnknownTopicOrPartition), errors.Is(err, kerr.UnknownTopicID):
		return broker.ErrNoDestination
	case isDenial(err):
		return fmt.Errorf("%w: %w", broker.ErrDenied, err)
	}
	return err
}

// isDenial reports whether the broker has refused a request for lack of a permission.
func isDenial(err error) bool {
	return errors.Is(err, kerr.TopicAuthorizationFailed) || errors.Is(err, kerr.ClusterAuthorizationFailed) ||
		errors.Is(err, kerr.GroupAuthorizationFailed) || errors.Is(err, kerr.TransactionalIDAuthorizationFailed)
}

// isRejection reports whether the broker has refused records for what they are, such as too large, or
// without a key on a compacted topic.
func isRejection(err error) bool {
	return errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge) || errors.Is(err, kerr.InvalidRecord) ||
		errors.Is(err, kerr.CorruptMessage) || errors.Is(err, kerr.InvalidTimestamp) || errors.Is(err, kerr.InvalidTopicException) ||
		errors.Is(err, kerr.PolicyViolation)
}

// prefix names the driver in each error that leaves the package.
var prefix = drivererr.Prefix{Driver: "kafka"}
