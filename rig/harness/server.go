// Package harness connects the rig's tests to a real server, and runs real
// weir processes against it.
package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/internal/verify/testkit"
)

// URL is the server that the tests use.
func URL() string { return os.Getenv("WEIR_BROKER") }

// Scaled returns the size for a full run, which RIG_FULL=1 asks for, or for a quick one.
func Scaled(full, quick int) int {
	if os.Getenv("RIG_FULL") != "" {
		return full
	}
	return quick
}

// Open returns the driver for a URL, and closes it at the end of the test.
func Open(t *testing.T, url string) broker.Broker {
	t.Helper()
	return OpenWith(t, url, drivers.Options{})
}

// Traits returns the traits of the server's driver.
func Traits() broker.Traits {
	b, err := drivers.Open(URL())
	if err != nil {
		panic(err) // Main has checked it
	}
	return b.Traits()
}

// DeadLetters returns a name for a topic's dead-letter destination.
func DeadLetters(topic string) string { return Traits().Join(topic, "dlq") }

// Stated returns a broker's column of the table of promises, by row.
func Stated(t *testing.T, column string) map[string]string {
	text, err := os.ReadFile(Root("docs", "reference", "brokers.md"))
	testkit.Must(t, err)
	_, table, _ := strings.Cut(string(text), "| Promise |")
	table, _, _ = strings.Cut(table, "\n\n")
	lines := strings.Split(table, "\n")
	i := slices.Index(strings.Split(lines[0], "|"), " "+column+" ")
	if i < 0 {
		t.Fatalf("the table has no column %q", column)
	}
	stated := map[string]string{}
	for _, line := range lines[2:] {
		cells := strings.Split(line, "|")
		stated[strings.TrimSpace(cells[1])] = strings.TrimSpace(cells[2+i])
	}
	return stated
}

// Build builds a package of the module in a folder of the repository.
func Build(t *testing.T, module, pkg string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), filepath.Base(pkg))
	Run(t, "", "go", "build", "-C", Root(module), "-o", program, pkg)
	return program
}

// Root returns a path within the repository, wherever in it the test runs.
func Root(path ...string) string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "rig", "with-server")); err == nil {
			break
		}
	}
	return filepath.Join(append([]string{dir}, path...)...)
}

var binary string

// Binary is the weir command that Main has built.
func Binary() string { return binary }

// Main is a TestMain. It fails without a server of this scheme, and builds weir.
func Main(m *testing.M, name, scheme string) {
	if !strings.HasPrefix(URL(), scheme) {
		fmt.Fprintf(os.Stderr, "these tests need a server: run them under 'rig/with-server %s --', or set WEIR_BROKER to a %s:// URL\n", name, scheme)
		os.Exit(1)
	}
	dir, err := os.MkdirTemp("", "weir-build")
	if err != nil {
		panic(err)
	}
	binary = filepath.Join(dir, "weir")
	build := exec.Command("go", "build", "-o", binary, "./cmd/weir")
	build.Dir = Root()
	build.Stderr = os.Stderr
	code := 1
	if build.Run() == nil {
		code = m.Run()
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// Own returns a variable that only rig/with-server sets. On a contributor's own
// server, which the tests must not restart or reconfigure, the test is left out.
// In CI that is a failure.
func Own(t *testing.T, name string) string {
	t.Helper()
	value := os.Getenv(name)
	if value == "" {
		testkit.Lacks(t, "a server from rig/with-server, which sets "+name)
	}
	return value
}

// IsOwn reports whether the server is a throwaway one of rig/with-server.
func IsOwn() bool { return os.Getenv("RIG_CONTROL") != "" }

// Control runs one of the server script's verbs, such as "restart".
func Control(t *testing.T, args ...string) {
	t.Helper()
	Run(t, "", Own(t, "RIG_CONTROL"), args...)
}

// CertParams returns the URL parameters that trust the rig's CA, with or
// without a client certificate.
func CertParams(t *testing.T, client bool) string {
	t.Helper()
	dir := Own(t, "RIG_CERTS")
	params := "cacertfile=" + dir + "/ca.pem"
	if client {
		params += "&certfile=" + dir + "/client.pem&keyfile=" + dir + "/client.key"
	}
	return params
}

// Run runs a program to its end, and returns its output. If the program fails, so does the test.
func Run(t *testing.T, stdin, program string, args ...string) string {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", filepath.Base(program), err, out)
	}
	return string(out)
}
