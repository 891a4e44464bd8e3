// Package manual checks the code in the README and the docs against the product. It does the same for the manual of
// an earlier release, so that what users have written from that goes on working.
package manual

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// firstRelease is the commit whose manual the script "snapshot" has copied to testdata.
const firstRelease = "0f31d8b"

// A passage is a page, or a part of one.
type passage struct{ page, text string }

// An edition is the manual as it was at one time.
type edition struct {
	name  string
	root  string // the folder that has its examples/
	pages []passage
}

func editions(t *testing.T) []edition { return []edition{today(t), released(t)} }

// today returns the manual in the working tree.
func today(t *testing.T) edition {
	paths, err := filepath.Glob(harness.Root("*.md"))
	testkit.Must(t, err)
	paths = append(paths, harness.Root("examples", "README.md"))
	testkit.Must(t, filepath.WalkDir(harness.Root("docs"), func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".md") {
			paths = append(paths, path)
		}
		return err
	}))
	e := edition{name: "today", root: harness.Root()}
	for _, path := range paths {
		e.pages = append(e.pages, passage{path, read(t, path)})
	}
	return e
}

var pageTitle = regexp.MustCompile(`^# (\S+\.md)\n`)

// released returns the manual of the first release. One file has the code of all its pages, each under its path.
func released(t *testing.T) edition {
	e := edition{name: firstRelease, root: harness.Root("rig", "manual", "testdata", firstRelease)}
	for line := range strings.Lines(read(t, filepath.Join(e.root, "code.md"))) {
		if title := pageTitle.FindStringSubmatch(line); title != nil {
			e.pages = append(e.pages, passage{page: firstRelease + "/" + title[1]})
		}
		e.pages[len(e.pages)-1].text += line
	}
	return e
}

// blocks returns the fenced code in a language.
func (e edition) blocks(t *testing.T, language string) (found []passage) {
	fenced := regexp.MustCompile("(?ms)^```" + language + "\n(.*?)^```")
	for _, p := range e.pages {
		for _, match := range fenced.FindAllStringSubmatch(p.text, -1) {
			found = append(found, passage{p.page, match[1]})
		}
	}
	testkit.Equal(t, "the docs have "+language, len(found) > 0, true)
	return found
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	testkit.Must(t, err)
	return string(text)
}
