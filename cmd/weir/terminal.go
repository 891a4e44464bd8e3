package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/base/plain"
)

// printLine prints a line for a person. It ignores a failure, because there would be nowhere to report it.
func printLine(w io.Writer, line string) { _, _ = fmt.Fprintln(w, line) }

// printJSON prints a command's result as it stands. It is deferred, so that a script gets the result after an error too.
func printJSON[T any](w io.Writer, result *T) { _ = plain.JSON(w, result) }

// printError prints each line of an error after weir's name, with no password and no control character.
func printError(w io.Writer, err error) {
	for line := range strings.Lines(err.Error()) {
		if text := strings.TrimSpace(line); text != "" {
			printLine(w, "weir: "+plain.Text(brokerurl.Redact(text)))
		}
	}
}

// withZone formats a time with its zone's offset, and with the zone's name if it has one.
func withZone(t time.Time) string {
	if name, _ := t.Zone(); name == "" || name == "UTC" {
		return t.Format("2006-01-02 15:04:05 UTC-07:00")
	}
	return t.Format("2006-01-02 15:04:05 MST (UTC-07:00)")
}

func isTerminal(out io.Writer) bool {
	file, ok := out.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// confirm asks a question on the terminal, and reports whether the answer is yes. Without a terminal it is no.
func confirm(cmd *cobra.Command, question string) bool {
	in, ok := cmd.InOrStdin().(*os.File)
	if !ok || !isTerminal(in) {
		printLine(cmd.ErrOrStderr(), "Nothing was changed. Add --yes to go ahead.")
		return false
	}
	_, _ = fmt.Fprint(cmd.ErrOrStderr(), question+" [y/N] ")
	answers := make(chan string, 1)
	// The read cannot be interrupted, so after Ctrl-C its goroutine ends with the process.
	go func() {
		line, _ := bufio.NewReader(in).ReadString('\n') // The end of the input is a no.
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return true
		}
	case <-cmd.Context().Done():
	}
	printLine(cmd.ErrOrStderr(), "Nothing was changed.")
	return false
}
