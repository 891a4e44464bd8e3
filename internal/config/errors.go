package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/weir/weir"
)

// maxErrors bounds the mistakes that are reported together.
const maxErrors = 20

// WrapError puts the subscription's name, if it has one, before each line of err. It returns nil for nil.
func (s *Subscription) WrapError(err error) error {
	if err == nil || s.Name == "" {
		return err
	}
	return subscriptionError{name: s.Name, err: err}
}

type subscriptionError struct {
	name string
	err  error
}

func (e subscriptionError) Unwrap() error { return e.err }

func (e subscriptionError) Error() string {
	prefix := "subscription " + e.name + ": "
	return prefix + strings.ReplaceAll(e.err.Error(), "\n", "\n"+prefix)
}

// withFlagNames rewords the joined errors of weir.Config.Resolve, so that they name flags and not Go fields.
func withFlagNames(err error) error {
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok {
		return err
	}
	var errs []error
	for _, err := range joined.Unwrap() {
		if problem, ok := errors.AsType[*weir.ConfigError](err); ok {
			err = fmt.Errorf("--%s %s", flagOfField(problem.Field), problem.Problem)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

var (
	// irregularFlags are those whose names do not follow from their fields'.
	irregularFlags = map[string]string{"Topics": "topic", "BatchSize": "batch", "MaxBufferedBytes": "buffer", "Names": "rename"}

	innerCapital = regexp.MustCompile(`\B[A-Z]`)
)

// flagOfField returns the flag that sets a field of weir.Config, such as drain-timeout for DrainTimeout.
func flagOfField(field string) string {
	if flag, ok := irregularFlags[field]; ok {
		return flag
	}
	return strings.ToLower(innerCapital.ReplaceAllString(field, "-$0"))
}
