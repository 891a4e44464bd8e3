package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
)

const (
	maxLine = 16 << 20

	// A batch is sent when it is this large, or when input has nothing more ready.
	maxBatchLines = 4096
	maxBatchBytes = 4 << 20
)

// A batch is some lines of input, and the error that ended it, if one did.
type batch struct {
	msgs     []broker.Message
	lastLine int
	bytes    int
	err      error
}

// readLines reads until the input ends, a line is bad or ctx ends. A read of
// standard input cannot be interrupted, so nobody waits for its goroutine.
func readLines(ctx context.Context, input io.Reader, key weir.Field) <-chan batch {
	batches := make(chan batch)
	var b batch
	flush := func() {
		select {
		case batches <- b:
		case <-ctx.Done():
		}
		b = batch{}
	}
	// A slow producer's lines go out before the next read waits for more.
	text := transform.NewReader(&beforeRead{bufio.NewReaderSize(input, maxBatchBytes), flush}, unicode.BOMOverride(transform.Nop))

	go func() {
		defer close(batches)
		defer flush()
		lines := bufio.NewScanner(text)
		lines.Buffer(nil, maxLine+len("\r\n"))
		lines.Split(splitLines())
		n := 1
		for ; ctx.Err() == nil && lines.Scan(); n++ {
			if len(bytes.TrimSpace(lines.Bytes())) == 0 {
				continue
			}
			m := broker.Message{ID: rand.Text(), Time: time.Now(), Value: bytes.Clone(lines.Bytes())}
			if key != nil {
				if m.Key, b.err = key(&m); b.err != nil {
					b.err = fmt.Errorf("line %d has no key: %w; each line is a message of its own", n, b.err)
					return
				}
			}
			b.msgs, b.lastLine, b.bytes = append(b.msgs, m), n, b.bytes+len(m.Value)
			if len(b.msgs) >= maxBatchLines || b.bytes >= maxBatchBytes {
				flush()
			}
		}
		if b.err = lines.Err(); errors.Is(b.err, bufio.ErrTooLong) {
			b.err = fmt.Errorf("line %d is longer than 16 MiB", n)
		}
	}()
	return batches
}

// splitLines ends a line at LF, CRLF or CR.
func splitLines() bufio.SplitFunc {
	afterCR, searched := false, 0
	return func(data []byte, atEOF bool) (int, []byte, error) {
		skip := 0
		if afterCR && bytes.HasPrefix(data, []byte("\n")) {
			skip = 1
		}
		from := max(skip, searched)
		if i := bytes.IndexAny(data[from:], "\r\n"); i >= 0 {
			afterCR, searched = data[from+i] == '\r', 0
			return from + i + 1, data[skip : from+i], nil
		}
		if searched = len(data); atEOF && len(data) > skip {
			searched = 0
			return len(data), data[skip:], nil
		}
		return 0, nil, nil
	}
}

// beforeRead calls hook before each read that may have to wait.
type beforeRead struct {
	in   *bufio.Reader
	hook func()
}

func (r *beforeRead) Read(p []byte) (int, error) {
	if r.in.Buffered() == 0 {
		r.hook()
	}
	return r.in.Read(p)
}
