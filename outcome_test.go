package weir_test

import (
	"fmt"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/lease"
)

func TestAFencesRefusalCostsNoAttempt(t *testing.T) {
	refused := fmt.Errorf("cannot bill: %w", lease.ErrStale)
	testkit.Equal(t, "the outcome", weir.OutcomeOf(refused), weir.OutcomePostponed)
	testkit.Equal(t, "the outcome that the handler has chosen", weir.OutcomeOf(weir.Permanent(refused)), weir.OutcomePermanent)
}
