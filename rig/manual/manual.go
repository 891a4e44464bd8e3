// Package manual checks what the README and the docs show against the product.
package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// A passage is a part of a page.
type passage struct{ page, text string }

func pages(t *testing.T) (all []passage) {
	docs, err := filepath.Glob(harness.Root("docs", "*.md"))
	testkit.Must(t, err)
	for _, path := range append(docs, harness.Root("README.md"), harness.Root("CHANGELOG.md"), harness.Root("examples", "README.md")) {
		text, err := os.ReadFile(path)
		testkit.Must(t, err)
		all = append(all, passage{path, string(text)})
	}
	return all
}

// blocks returns the fenced code in a language.
func blocks(t *testing.T, language string) (found []passage) {
	fenced := regexp.MustCompile("(?ms)^```" + language + "\n(.*?)^```")
	for _, p := range pages(t) {
		for _, match := range fenced.FindAllStringSubmatch(p.text, -1) {
			found = append(found, passage{p.page, match[1]})
		}
	}
	testkit.Equal(t, "the docs have "+language, len(found) > 0, true)
	return found
}
