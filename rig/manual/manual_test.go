package manual

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// TestMain builds weir. These tests need no server, so any scheme will do.
func TestMain(m *testing.M) { harness.Main(m, "", "") }

var function = regexp.MustCompile(`(?m)^func .*\}\n|^func (?s:.*?)\n\}\n`)

// compile puts snippets after testdata/prelude.go.txt, which has what they take for granted, and returns what is wrong with them.
func compile(t *testing.T, snippets []passage) []string {
	prelude, err := os.ReadFile("testdata/prelude.go.txt")
	source := string(prelude)
	for _, s := range snippets {
		source += fmt.Sprintf("//line %s:1\n%sfunc _() error {\n%s\npanic(0)\n}\n", s.page,
			strings.Join(function.FindAllString(s.text, -1), ""), function.ReplaceAllString(s.text, ""))
	}
	file := filepath.Join(t.TempDir(), "snippets.go")
	testkit.Must(t, err, os.WriteFile(file, []byte(source), 0o600))
	out, _ := exec.Command("go", "build", "-gcflags=-e", file).CombinedOutput()
	return slices.DeleteFunc(slices.Collect(strings.Lines(string(out))), regexp.MustCompile(`^#|^go: downloading|declared and not used`).MatchString)
}

func TestGoSnippetsCompile(t *testing.T) {
	t.Parallel()
	for _, e := range editions(t) {
		complaints := compile(t, append(e.blocks(t, "go"), passage{"wrong.md", "cfg.Workers = 1"}))
		if len(complaints) != 1 || !strings.Contains(complaints[0], "cfg.Workers undefined") {
			t.Errorf("%s: only the wrong snippet should fail:\n%s", e.name, strings.Join(complaints, ""))
		}
	}
}

// TestReleasedExamplesWork builds the first release's programs, and runs its Example functions, which check their output.
func TestReleasedExamplesWork(t *testing.T) {
	t.Parallel()
	dir := "./testdata/" + firstRelease
	harness.Run(t, "", "go", "build", "-o", t.TempDir(), dir+"/examples/go", dir+"/examples/ledger")
	out := harness.Run(t, "", "go", "test", "-count=1", "-v", dir, dir+"/fence", dir+"/inbox")
	testkit.Equal(t, "the examples that passed", strings.Count(out, "--- PASS: Example"), 9)
}

var groupKey = regexp.MustCompile(`group: (\w+)`)

func TestConfigFilesAreRead(t *testing.T) {
	t.Parallel()
	secret := harness.File(t, "secret")
	for _, e := range editions(t) {
		for _, block := range e.blocks(t, "yaml") {
			text := strings.ReplaceAll(block.text, "/run/secrets/kafka", secret)
			if !strings.Contains(text, "broker:") {
				text += "broker: kafka://kafka\ntopic: orders\ngroup: billing\n"
			}
			group := groupKey.FindStringSubmatch(text)[1]
			testkit.Contains(t, harness.Run(t, "", harness.Binary(), "setup", "--print", "-c", harness.File(t, text)), group)
		}
	}
}

var (
	link    = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)`)
	signs   = regexp.MustCompile(`[^\w -]`)
)

func TestLinksLeadSomewhere(t *testing.T) {
	for _, p := range today(t).pages {
		for _, match := range link.FindAllStringSubmatch(p.text, -1) {
			target := p.page
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(p.page), match[1])
			}
			_, err := os.Stat(target)
			text, _ := os.ReadFile(target) // a folder has none
			if err != nil || match[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(string(text), -1), func(h []string) bool {
				return strings.ReplaceAll(signs.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == match[2]
			}) {
				t.Errorf("%s: %s leads nowhere", p.page, match[0])
			}
		}
	}
}
