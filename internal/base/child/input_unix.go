//go:build unix

package child

import (
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// An Input is the standard input of a child that runs for long. Writing to it never blocks, so the
// caller bounds what it writes. It keeps the child's end of the pipe open too, and so can tell what the child has read.
type Input struct {
	childEnd, ownEnd *os.File
	writing          sync.WaitGroup

	mu       sync.Mutex
	backlog  []byte // what the pipe had no room for
	flushing bool   // a goroutine writes the backlog
	accepted int64  // the bytes that Write has been given
	piped    int64  // those that have gone into the pipe
	closed   bool
}

// NewInput returns an Input. Finish must follow.
func NewInput() (*Input, error) {
	childEnd, ownEnd, err := os.Pipe()
	return &Input{childEnd: childEnd, ownEnd: ownEnd}, err
}

// File returns the file for exec.Cmd.Stdin.
func (in *Input) File() *os.File { return in.childEnd }

// Write sends data, which it does not keep, and returns the position of its first byte in all that has been sent.
func (in *Input) Write(data []byte) (position int64) {
	in.mu.Lock()
	defer in.mu.Unlock()
	position = in.accepted
	in.accepted += int64(len(data))
	if in.closed {
		return position
	}
	if !in.flushing {
		n := in.writeWhatFits(data)
		in.piped += int64(n)
		data = data[n:]
	}
	in.backlog = append(in.backlog, data...)
	if len(in.backlog) > 0 && !in.flushing {
		in.flushing = true
		in.writing.Go(in.flush)
	}
	return position
}

// writeWhatFits writes as much as the pipe takes without waiting, and returns how much that was.
func (in *Input) writeWhatFits(data []byte) (n int) {
	withDescriptor(in.ownEnd, func(fd int) {
		n, _ = unix.Write(fd, data) // After an error, such as that of a full pipe, flush tries again.
	})
	return max(n, 0)
}

// flush writes the backlog, until there is none or the input is closed.
func (in *Input) flush() {
	in.mu.Lock()
	defer in.mu.Unlock()
	for len(in.backlog) > 0 && !in.closed {
		data := in.backlog
		in.backlog = nil
		in.mu.Unlock()
		n, _ := in.ownEnd.Write(data) // Only Close makes it fail, since the other end stays open.
		in.mu.Lock()
		in.piped += int64(n)
	}
	in.flushing = false
}

// HasUnread reports whether the pipe has bytes that the child has not read. It says nothing after Close.
func (in *Input) HasUnread() (unread bool) {
	withDescriptor(in.childEnd, func(fd int) {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		unread = err != nil || ready > 0
	})
	return unread
}

// Close ends the input. The child can still read what is in the pipe, and the backlog is dropped.
func (in *Input) Close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.closed = true
	_ = in.ownEnd.Close() // It fails only the second time.
}

// Finish releases the pipe of a child that has ended, and returns how many bytes the child has read.
func (in *Input) Finish() (read int64) {
	in.Close()
	in.writing.Wait()
	unread, _ := io.Copy(io.Discard, in.childEnd) // After an error the rest counts as read, which is the safe side.
	_ = in.childEnd.Close()
	return in.piped - unread
}

// withDescriptor calls use with the descriptor of a file, unless the file is closed.
func withDescriptor(file *os.File, use func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}
