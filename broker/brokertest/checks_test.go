package brokertest

import (
	"strings"
	"testing"

	"github.com/weir/weir/internal/verify/testkit"
)

func TestATableThatIsNotTrueIsFound(t *testing.T) {
	checks := []check{{row: "seek"}, {row: "poison", applies: true}, {row: "poison"}}
	testkit.Equal(t, "untruths of a true table", len(mismatches(map[string]string{"seek": "no, refused", "poison": "yes (1)"}, checks)), 0)
	found := strings.Join(mismatches(map[string]string{"seek": "yes", "magic": "yes"}, checks), "\n")
	testkit.Contains(t, found, `says "yes" of seek`, `says "" of poison`, `the row "magic"`)
}
