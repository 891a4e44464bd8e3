// Package correction checks the corrected body that an operator gives for a message, in "weir keys retry" and "weir dlq replay".
//
// A body is bytes, and is sent exactly as it is given, unless its message has a schema (encode.go). The checks catch what
// an editor or a shell does to a file unasked, and a body that belongs to another key or message (identity.go).
package correction

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
)

// MaxBody is the size of the largest body that Read takes.
const MaxBody = 128 << 20

// ErrEmpty is the error for a body with no bytes, which is nearly always a file that a shell has truncated.
var ErrEmpty = errors.New("the corrected body is empty")

// Read reads a corrected body.
func Read(r io.Reader) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(r, MaxBody+1))
	switch {
	case err != nil:
		return nil, err
	case len(body) == 0:
		return nil, ErrEmpty
	case len(body) > MaxBody:
		return nil, fmt.Errorf("the corrected body is larger than %s", humanize.IBytes(MaxBody))
	}
	return body, nil
}

// Review compares a corrected body with the original, which is nil if that is not known. It returns sentences
// for the preview, or an error for a body that has been saved in another encoding than the original's.
func Review(original, corrected []byte) (notes []string, err error) {
	if len(corrected) == 0 {
		return nil, ErrEmpty
	}
	mark := byteOrderMark(corrected)
	wasPlainText := len(original) > 0 && utf8.Valid(original) && byteOrderMark(original) == ""
	if mark != "" && wasPlainText {
		return nil, fmt.Errorf("the corrected body begins with a %s byte order mark, and the original does not; save it as UTF-8 without one", mark)
	}

	notes = append(notes, fmt.Sprintf("Its body is replaced by the %s bytes given, and it gains the header weir-edited.", humanize.Comma(int64(len(corrected)))))
	switch {
	case mark != "" && original == nil:
		notes = append(notes, "Warning: the corrected body begins with a "+mark+" byte order mark, which the handler gets too.")
	case bytes.Equal(original, corrected):
		notes = append(notes, "Warning: the corrected body is the same as the present one.")
	case json.Valid(original) && !json.Valid(corrected):
		notes = append(notes, "Warning: the present body is JSON, and the corrected one is not.")
	case wasPlainText && !utf8.Valid(corrected):
		notes = append(notes, "Warning: the present body is UTF-8, and the corrected one is not.")
	}
	return notes, nil
}

// byteOrderMark returns the encoding whose mark a body begins with, or "".
func byteOrderMark(body []byte) string {
	switch {
	case bytes.HasPrefix(body, []byte("\xef\xbb\xbf")):
		return "UTF-8"
	case bytes.HasPrefix(body, []byte("\xff\xfe")), bytes.HasPrefix(body, []byte("\xfe\xff")):
		return "UTF-16"
	}
	return ""
}
