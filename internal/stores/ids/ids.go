// Package ids has what the inbox and dedupe share: how a message is named in a
// store, and how names are written to a table and pruned.
package ids

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/weir/weir"
)

// DefaultRetention is how long an id is kept: twice the default retention of a Kafka topic.
const DefaultRetention = 14 * 24 * time.Hour

const (
	maxGroup     = 255
	minRetention = time.Minute
)

// An ID names a message within a group. docs/reference/formats.md describes it.
type ID struct {
	Hash [sha256.Size]byte

	// Content is a hash of the body where a producer chose the id, and may have
	// used it twice by mistake. Otherwise it is zero.
	Content int64
}

// Of returns the ID of m, from its business key, or without one from its own id. Its error is a weir.Permanent.
func Of(m *weir.Message, businessKey weir.Field) (id ID, err error) {
	text := []byte(m.ID)
	if businessKey != nil {
		if text, err = businessKey(m); err != nil {
			return id, weir.Permanent(fmt.Errorf("no id: %w", err))
		}
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return id, weir.Permanent(errors.New("no id: the message has none, or a blank one, so a repeat could not be told from a new message; " +
			"have the producer set one, or name a field with --id (Config.ID)"))
	}
	name := strconv.AppendInt(make([]byte, 0, 256), int64(len(m.Topic)), 10)
	name = append(name, ':')
	name = append(name, m.Topic...)
	id.Hash = sha256.Sum256(append(name, text...))
	if own, _ := m.Property("message-id"); businessKey == nil && bytes.Equal(own, text) {
		sum := sha256.Sum256(m.Value)
		id.Content = int64(binary.BigEndian.Uint64(sum[:])) | 1
	}
	return id, nil
}

// Match returns a permanent error if the message that was stored under this id was another.
func (id ID) Match(content int64) error {
	if id.Content == 0 || content == 0 || id.Content == content {
		return nil
	}
	return weir.Permanent(errors.New("id used twice: a message with another body had this message-id; " +
		"have the producer make them unique, or name a business key with --id (the ID of the inbox's or dedupe's Config)"))
}

// NoOwner is the owner of no row in the inbox.
const NoOwner = -1

// NewOwner returns a random number that marks the rows of one transaction or attempt. It is positive.
func NewOwner() int64 { return rand.Int64() | 1 }

// Resolve checks the settings that the inbox and dedupe share, and fills in the default retention.
func Resolve(group string, retention *time.Duration) error {
	var errs []error
	if group == "" || len(group) > maxGroup || !utf8.ValidString(group) || strings.Contains(group, "\x00") {
		errs = append(errs, fmt.Errorf("the group must be 1 to %d bytes of text; ids are kept for each group", maxGroup))
	}
	*retention = cmp.Or(*retention, DefaultRetention)
	if *retention < minRetention {
		errs = append(errs, fmt.Errorf("the retention is %v; it must be at least a minute, and longer than any repeat can be late", *retention))
	}
	return errors.Join(errs...)
}
