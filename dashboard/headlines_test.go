package dashboard

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestEveryCauseHasAReadOnlyText(t *testing.T) {
	files, err := filepath.Glob("../internal/ops/status/*.go")
	testkit.Must(t, err)
	declaration := regexp.MustCompile(`\bCause += "([^"]+)"`)
	found := 0
	for _, file := range files {
		source, err := os.ReadFile(file)
		testkit.Must(t, err)
		for _, match := range declaration.FindAllSubmatch(source, -1) {
			found++
			cause := status.Cause(match[1])
			if (headlines[cause] != "") == slices.Contains(causesWithoutErrors, cause) {
				t.Errorf("%s must be in exactly one of headlines and causesWithoutErrors", cause)
			}
		}
	}
	testkit.Equal(t, "the causes that are declared", found, len(headlines)+len(causesWithoutErrors))
}
