package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"
)

// A progressBar redraws one line on a terminal, and elsewhere prints a line a second.
type progressBar struct {
	out      io.Writer
	terminal bool
	line     string
	printed  time.Time
}

func newProgressBar(out io.Writer) *progressBar {
	return &progressBar{out: out, terminal: isTerminal(out)}
}

func isTerminal(out io.Writer) bool {
	file, ok := out.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

const (
	barWidth  = 20
	clearLine = "\r\x1b[K"
)

func (b *progressBar) show(done, total int, detail string) {
	filled := barWidth * done / max(1, total)
	b.line = fmt.Sprintf("[%s%s] %d/%d  %s", strings.Repeat("#", filled), strings.Repeat(".", barWidth-filled), done, total, detail)
	if b.terminal {
		_, _ = io.WriteString(b.out, clearLine+b.line)
	} else if time.Since(b.printed) >= time.Second && done < total {
		b.printed = time.Now()
		say(b.out, b.line)
	}
}

func (b *progressBar) note(text string) {
	if b.terminal {
		text = clearLine + text
	}
	say(b.out, text)
}

func (b *progressBar) finish() { b.note(b.line) }

// clear takes the bar off a terminal.
func (b *progressBar) clear() {
	if b.terminal && b.line != "" {
		_, _ = io.WriteString(b.out, clearLine)
	}
	b.line = ""
}
