// Package install_test gets weir in each way that a user does, outside the checkout.
package install_test

import (
	"debug/elf"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

const module = "github.com/weir/weir"

// shell runs a script in a folder, with the repository in $repo.
func shell(t *testing.T, dir, script string) string {
	t.Helper()
	return harness.Run(t, "", "bash", "-euo", "pipefail", "-c", `cd "$1"; repo=$2; `+script, "-", dir, harness.Root())
}

func works(t *testing.T, weir string) {
	t.Helper()
	testkit.Contains(t, harness.Run(t, "", weir, "version"), "weir v", runtime.GOOS+"/"+runtime.GOARCH)
	testkit.Contains(t, shell(t, t.TempDir(), weir+" demo"), "dead letter")
}

func TestArchiveAndPackage(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	shell(t, dir, `"$repo/deploy/dist" . linux/`+runtime.GOARCH+`
		sha256sum --check SHA256SUMS
		mkdir archive && tar -xzf weir_*.tar.gz --strip-components=1 -C archive
		grep -q franz-go archive/THIRD_PARTY
		mkdir -p root/var/lib/dpkg && dpkg --root=root --log=/dev/null --force-not-root --install weir_*.deb
		cmp archive/weir root/usr/bin/weir`)

	weir := filepath.Join(dir, "archive", "weir")
	works(t, weir)
	program, err := elf.Open(weir)
	testkit.Must(t, err)
	testkit.Equal(t, "needs a loader", slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }), false)
	testkit.Must(t, program.Close())

	completed := shell(t, dir, `set +eu; PATH=$PWD/root/usr/bin:$PATH
		source /usr/share/bash-completion/bash_completion && source root/usr/share/bash-completion/completions/weir
		for COMP_LINE in 'weir dl' 'weir run --concur' 'weir run --order p'; do
			COMP_WORDS=($COMP_LINE) COMP_POINT=${#COMP_LINE}; COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
			__start_weir 2>/dev/null; echo "${COMPREPLY[@]}"
		done`)
	testkit.Equal(t, "completions", completed, "dlq\n--concurrency\npartition\n")
}

func TestGoInstallAndLibrary(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	testkit.Must(t, os.CopyFS(filepath.Join(dir, "service"), os.DirFS("testdata")))
	// Go asks git for the module, and git may read only the local copy.
	out := shell(t, dir, `git clone --quiet --bare "$repo" weir.git
		export GOPRIVATE=`+filepath.Dir(module)+` GIT_ALLOW_PROTOCOL=file GIT_CONFIG_COUNT=1
		export GIT_CONFIG_KEY_0=url.file://$PWD/weir.git.insteadOf GIT_CONFIG_VALUE_0=https://`+module+`
		commit=$(git -C weir.git rev-parse HEAD)
		GOBIN=$PWD go install `+module+`/cmd/weir@$commit
		cd service && go mod init example.com/service && go get `+module+`@$commit && go mod tidy && go run .`)
	works(t, filepath.Join(dir, "weir"))
	testkit.Contains(t, out, "handled A-1")
	testkit.Equal(t, "clients that the service links", shell(t, dir, `grep -E 'franz-go|amqp|pulsar|redis|sarama' service/go.mod || true`), "")
}
