// Package spell has the one notation in which weir shows keys, ids and headers, which may be any bytes.
// What it writes survives a terminal, a page and JSON, and Parse reads it back.
//
//	cart-81                  printable text, with no space at either end
//	base64:AAAAgA==          any other bytes, and text that could be taken for one of these forms
//	(none)                   no bytes
//	cart-81...~1a2b3c4d5e6f  the start of a long spelling, and a digest of the bytes
package spell

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/google/uuid"
)

const (
	// None stands for no bytes.
	None = "(none)"

	// Known is how many bytes of a long key members keep, in their reports and parking logs.
	Known = 256

	base64Label = "base64:"
	cutMark     = "...~"
	digestLen   = 12
)

var shortened = regexp.MustCompile(`\.\.\.~((?:[0-9a-f]{12}){1,2})$`)

// Bytes returns the whole spelling of b.
func Bytes(b string) string {
	switch {
	case b == "":
		return None
	case b == None, strings.HasPrefix(b, base64Label), !IsText(b), digestIn(b) != "":
		return Base64(b)
	}
	return b
}

// Base64 returns b in labelled base64.
func Base64(b string) string { return base64Label + base64.StdEncoding.EncodeToString([]byte(b)) }

// IsText reports whether b is printable text with no space at either end.
func IsText(b string) bool {
	return utf8.ValidString(b) && strings.TrimSpace(b) == b && !strings.ContainsFunc(b, func(r rune) bool { return !strconv.IsPrint(r) })
}

// Field is Bytes for a field that is empty where there is no key or id.
func Field(b string) string {
	if b == "" {
		return ""
	}
	return Bytes(b)
}

// Short is Field with Shorten. It shortens a key of the Known length in any case, since that may be only the start of one.
func Short(b string, keep int) string {
	if len(b) < Known {
		return Shorten(Field(b), keep)
	}
	end := Known - 1
	for end > Known-utf8.UTFMax && !utf8.RuneStart(b[end]) {
		end--
	}
	return fmt.Sprintf("%.*s%s%s", keep, Bytes(strings.TrimRight(b[:end], " ")), cutMark, digestOf(b))
}

// Shorten replaces all but the first keep characters of a spelling with a digest, unless that would make it no shorter.
func Shorten(spelling string, keep int) string {
	length := utf8.RuneCountInString(spelling)
	if length <= keep+len(cutMark)+digestLen {
		return spelling
	}
	name, err := Parse(spelling)
	if err != nil { // It is the text of a key, from a member that does not spell them.
		name = Name{whole: spelling}
	}
	end := cutMark + name.fullDigest()
	if length <= keep+len(end) {
		return spelling
	}
	return fmt.Sprintf("%.*s%s", keep, spelling, end)
}

// A Name picks the bytes that a spelling stands for.
type Name struct {
	whole  string
	digest string // set in place of whole, for a shortened spelling
	uuid   string // the 16 bytes of a whole that is a UUID, which it also picks
}

// Parse reads what this package has written, or what a user has typed.
func Parse(text string) (Name, error) {
	if text == None {
		return Name{}, nil
	}
	if digest := digestIn(text); digest != "" {
		return Name{digest: digest}, nil
	}
	encoded, isEncoded := strings.CutPrefix(text, base64Label)
	if !isEncoded {
		return Name{whole: text, uuid: uuidIn(text)}, nil
	}
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(encoded), "="))
	if err != nil {
		return Name{}, fmt.Errorf("%.80q begins with %q, and the rest is not base64; copy all of it from where weir shows it", text, base64Label)
	}
	return Name{whole: string(decoded)}, nil
}

// uuidIn returns the bytes of a UUID in its usual spelling, or "".
func uuidIn(text string) string {
	id, err := uuid.Parse(text)
	if err != nil || !strings.EqualFold(id.String(), text) {
		return ""
	}
	return string(id[:])
}

func (n Name) isUUID(b string) bool { return n.uuid != "" && n.uuid == b }

// Matches reports whether the Name stands for b. One that was made from only the Known bytes of a key matches by those.
func (n Name) Matches(b string) bool {
	if n.digest == "" {
		return n.whole == b || n.isUUID(b)
	}
	return strings.HasPrefix(digestOf(b), n.digest)
}

// MatchesKnown is Matches for a key of which only the Known bytes are at hand.
func (n Name) MatchesKnown(b string) bool {
	if n.digest == "" {
		return knownOf(n.whole) == knownOf(b) || n.isUUID(b)
	}
	return n.digest[:digestLen] == hash(knownOf(b))
}

// MatchesSpelled is MatchesKnown for a key that is spelled, and may be shortened.
func (n Name) MatchesSpelled(spelling string) bool {
	other, err := Parse(spelling)
	return err == nil && (n.isUUID(other.whole) || n.fullDigest()[:digestLen] == other.fullDigest()[:digestLen])
}

func (n Name) fullDigest() string {
	if n.digest != "" {
		return n.digest
	}
	return digestOf(n.whole)
}

// Contains reports whether b has part, in any letter case. Where b is not text, part may also be a part of its
// spelling, or of its hexadecimal digits, with dashes as in a UUID or without.
func Contains(b, part string) bool {
	if name, err := Parse(part); err == nil && name.Matches(b) {
		return true
	}
	lower := strings.ToLower(part)
	if utf8.ValidString(b) && strings.Contains(strings.ToLower(b), lower) || strings.Contains(b, part) {
		return true
	}
	if IsText(b) {
		return false
	}
	digits := strings.ReplaceAll(strings.TrimPrefix(lower, "0x"), "-", "")
	return strings.Contains(Base64(b), part) || digits != "" && strings.Contains(hex.EncodeToString([]byte(b)), digits)
}

// digestIn returns the digest that a shortened spelling ends in, or "".
func digestIn(text string) string {
	at := strings.LastIndex(text, cutMark)
	if at < 0 || !shortened.MatchString(text[at:]) {
		return ""
	}
	return text[at+len(cutMark):]
}

// digestOf begins with a hash of the Known bytes, so that it finds a key in a member's report too.
// For a longer key a hash of all of it follows.
func digestOf(b string) string {
	if len(b) <= Known {
		return hash(b)
	}
	return hash(knownOf(b)) + hash(b)
}

func knownOf(b string) string { return b[:min(len(b), Known)] }

func hash(b string) string {
	sum := sha256.Sum256([]byte(b))
	return hex.EncodeToString(sum[:digestLen/2])
}
