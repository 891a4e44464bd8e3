package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/handler"
	"github.com/weir/weir/internal/config"
	"github.com/weir/weir/internal/daemon"
	"github.com/weir/weir/internal/lead"
)

// defaultStopTimeout is how long the program gets to stop. It fits within the 30 s that Kubernetes waits by default.
const defaultStopTimeout = 25 * time.Second

// The defaults of --start-timeout and --unhealthy-after, and the least of the second.
const (
	defaultStartTimeout   = 5 * time.Minute
	defaultUnhealthyAfter = 10 * time.Second
	minUnhealthyAfter     = time.Second
)

const guardCommandName = "lead-guard"

type leadFlags struct {
	lease       config.Lease
	log         config.Log
	stopTimeout time.Duration
	admin       string
	command     []string
	healthURL   string
	health      lead.Health
}

func leadCommand() *cobra.Command {
	var l leadFlags
	cmd := &cobra.Command{
		Use:   "lead --lease URL --name NAME [flags] -- COMMAND [ARG...]",
		Short: "Run a program on one machine at a time",
		Long: `Wait for a lease, and then run a program with its fencing token in WEIR_TOKEN.

If the lease cannot be renewed, the program's process group gets SIGTERM and then
SIGKILL before the lease can pass on, and weir waits for the lease again.
The process group is also killed if weir is. When the program exits, weir gives up
the lease and exits with its code. SIGTERM is passed on to the program.

With --health, a program that hangs is stopped, and then the lease is given up.
A program whose write a fence has refused should exit with 79. In both cases weir
waits for the lease again.`,
		Example: `  weir lead --lease etcd://localhost:2379 --name scheduler -- ./scheduler.py
  weir lead --lease sqlite:///tmp/weir.db --name demo -- sh -c 'echo token $WEIR_TOKEN; sleep 60'`,
		RunE: l.run,
	}
	flags := cmd.Flags()
	config.AddConfigFlag(flags)
	l.lease.AddFlags(flags, "the store that decides who leads")
	config.Define(flags, &l.lease.Name, config.ParseText, "name", "name", "", "the name of the lease; the same for all candidates")
	config.Define(flags, &l.stopTimeout, config.ParseDuration, "drain-timeout", "duration", defaultStopTimeout.String(), "how long the program gets to stop, when weir is told to stop or the program is unhealthy")
	config.Define(flags, &l.healthURL, config.ParseText, "health", "URL", "", "the program's health check at http[s]://, unix: or tcp://; if it keeps failing, another candidate takes over")
	config.Define(flags, &l.health.UnhealthyAfter, config.ParseDuration, "unhealthy-after", "duration", defaultUnhealthyAfter.String(), "how long the program may go without passing --health")
	config.Define(flags, &l.health.StartTimeout, config.ParseDuration, "start-timeout", "duration", defaultStartTimeout.String(), "how long the program may take to pass --health for the first time")
	config.AddCommandFlag(flags, &l.command)
	config.Define(flags, &l.admin, config.ParseAddress, "admin", "address", "", "serve /metrics, /healthz and /readyz on HOST:PORT")
	l.log.AddFlags(flags)
	return cmd
}

func (l *leadFlags) check(cmd *cobra.Command, args []string) error {
	var errs []error
	if l.lease.URL == "" {
		errs = append(errs, errors.New("--lease is missing; give a URL such as etcd://localhost:2379, or for one machine sqlite:///var/lib/weir.db"))
	}
	if l.lease.Name == "" {
		errs = append(errs, errors.New("--name is missing; all candidates must give the same"))
	}
	if len(args) > 0 {
		l.command = args
	}
	if len(l.command) == 0 || len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
		errs = append(errs, errors.New("put the program and its arguments after --"))
	} else if _, err := exec.LookPath(l.command[0]); err != nil {
		errs = append(errs, fmt.Errorf("cannot run the program: %w; give one on the PATH or the path of an executable file, and each argument apart from it", err))
	}
	return errors.Join(append(errs, l.setHealthCheck())...)
}

// setHealthCheck checks the flags for the program's health, and fills in l.health.
func (l *leadFlags) setHealthCheck() (err error) {
	h := &l.health
	if l.healthURL == "" {
		if h.UnhealthyAfter != 0 || h.StartTimeout != 0 {
			return errors.New("--unhealthy-after and --start-timeout need --health")
		}
		return nil
	}
	h.StartTimeout = cmp.Or(h.StartTimeout, defaultStartTimeout)
	h.UnhealthyAfter = cmp.Or(h.UnhealthyAfter, defaultUnhealthyAfter)
	if h.UnhealthyAfter < minUnhealthyAfter {
		return fmt.Errorf("--unhealthy-after is %v; use at least %v", h.UnhealthyAfter, minUnhealthyAfter)
	}
	if h.Check, err = handler.NewHealth(l.healthURL); err != nil {
		return fmt.Errorf("--health: %w", err)
	}
	return nil
}

func (l *leadFlags) run(cmd *cobra.Command, args []string) error {
	if err := l.check(cmd, args); err != nil {
		return err
	}
	log := l.log.Logger(cmd.ErrOrStderr())
	candidate, store, err := l.lease.Open(log)
	if err != nil {
		return err
	}
	defer func() { _ = store.Close() }()
	var counts lead.Counts
	if l.admin != "" {
		pages := admin.Config{Check: func(context.Context) error { return candidate.Ready() }}
		server, err := daemon.ServeAdmin(l.admin, pages, log, func(reg prometheus.Registerer) error {
			return errors.Join(admin.RegisterLease(reg, candidate), admin.RegisterLead(reg, l.lease.Name, &counts), admin.RegisterFence(reg, l.lease.Name, &counts))
		})
		if err != nil {
			return err
		}
		defer server.Close()
	}

	self, err := selfPath()
	if err != nil {
		return failed(err)
	}
	code, err := lead.Run(cmd.Context(), lead.Config{
		Lease: candidate, Args: l.command, Env: programEnv(), Guard: []string{self, guardCommandName}, StopTimeout: cmp.Or(l.stopTimeout, defaultStopTimeout),
		Health: l.health, Counts: &counts,
		Stdin: unlessTerminal(cmd.InOrStdin()), Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr(), Log: log,
	})
	if err == nil && code != 0 {
		return exitCode(code)
	}
	return failed(err)
}

// programEnv returns the environment without the settings of weir lead itself. They may hold the store's password,
// and a program that is "weir run" would use them to stand by for the lease that its own parent holds.
func programEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(pair string) bool {
		variable, _, _ := strings.Cut(pair, "=")
		flag, ours := config.FlagOfVariable(variable)
		return ours && slices.Contains([]string{"lease", "name", "ttl", "admin", "command", "config"}, flag)
	})
}

// selfPath returns a path that starts this same program. On Linux it still does after an upgrade
// has replaced the file, which may happen long before a standby takes over.
func selfPath() (string, error) {
	if runtime.GOOS == "linux" {
		return "/proc/self/exe", nil
	}
	return os.Executable()
}

// unlessTerminal returns stdin, or nil if it is a terminal.
// The program's process group is in the background, and would be stopped when it read from one.
func unlessTerminal(stdin io.Reader) io.Reader {
	if file, ok := stdin.(*os.File); ok && isTerminal(file) {
		return nil
	}
	return stdin
}

// guardCommand is the hidden helper process that runs the program, and kills it if weir dies or freezes.
func guardCommand() *cobra.Command {
	return &cobra.Command{
		Use: guardCommandName, Hidden: true, DisableFlagParsing: true,
		RunE: func(_ *cobra.Command, args []string) error { return failed(lead.Guard(args)) },
	}
}
