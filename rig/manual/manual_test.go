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
	complaints := compile(t, append(blocks(t, "go"), passage{"wrong.md", "cfg.Workers = 1"}))
	if len(complaints) != 1 || !strings.Contains(complaints[0], "cfg.Workers undefined") {
		t.Errorf("only the wrong snippet should fail:\n%s", strings.Join(complaints, ""))
	}
}

func TestConfigFilesAreRead(t *testing.T) {
	t.Parallel()
	weir, secret := harness.Build(t, ".", "./cmd/weir"), harness.File(t, "secret")
	for _, block := range blocks(t, "yaml") {
		text := strings.ReplaceAll(block.text, "/run/secrets/kafka", secret)
		if !strings.Contains(text, "broker:") {
			text += "broker: kafka://kafka\ntopic: orders\ngroup: billing\n"
		}
		testkit.Contains(t, harness.Run(t, "", weir, "setup", "--print", "-c", harness.File(t, text)), "billing")
	}
}

var (
	link    = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)`)
	signs   = regexp.MustCompile(`[^\w -]`)
)

func TestLinksLeadSomewhere(t *testing.T) {
	for _, p := range pages(t) {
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
