package main

import (
	"fmt"
	"io"
	"strings"
	"time"
)

// A progressBar redraws one line on a terminal, and elsewhere prints a line a second.
type progressBar struct {
	out      io.Writer
	terminal bool
	line     string
	printed  time.Time // when a line was last printed, off a terminal
}

func newProgressBar(out io.Writer) *progressBar {
	return &progressBar{out: out, terminal: isTerminal(out)}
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
		printLine(b.out, b.line)
	}
}

// printAbove prints a line that stays. On a terminal, the next show draws the bar below it.
func (b *progressBar) printAbove(text string) {
	if b.terminal {
		text = clearLine + text
	}
	printLine(b.out, text)
}

// finish prints the bar for the last time, and leaves it there.
func (b *progressBar) finish() { b.printAbove(b.line) }

// clear takes the bar off a terminal.
func (b *progressBar) clear() {
	if b.terminal && b.line != "" {
		_, _ = io.WriteString(b.out, clearLine)
	}
	b.line = ""
}
