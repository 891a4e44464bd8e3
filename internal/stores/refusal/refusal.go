// Package refusal marks the errors of a store that waiting cannot cure.
package refusal

import (
	"errors"
	"fmt"

	"github.com/weir/weir/internal/base/brokerurl"
)

// Err is wrapped by each of them.
var Err = errors.New("the store refuses")

// Mark makes err wrap Err if the caller knows it to be a refusal, or if a wrong TLS setting caused it.
func Mark(err error, known bool) error {
	if explained := brokerurl.ExplainTLS(err); explained != nil {
		err = explained
		known = true
	}
	if err == nil || !known || errors.Is(err, Err) {
		return err
	}
	return fmt.Errorf("%w: %w", Err, err)
}
