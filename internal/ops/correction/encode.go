package correction

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"unicode"
	"unicode/utf8"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/decoding"
	"github.com/weir/weir/internal/member"
)

var errNoRegistry = errors.New("the members decode their messages, so the corrected body must be encoded with its schema; give their --schema-registry")

// Prepare returns the value that a corrected body gives its message, and sentences for the preview. It checks the key
// and the id by the settings of a group's members. If the original is encoded and decoder is not nil, it encodes the body.
func Prepare(ctx context.Context, decoder broker.Decoder, peers []member.Peer, original Original, corrected []byte) (value []byte, notes []string, err error) {
	if decoder == nil {
		return prepareUndecoded(peers, original, corrected)
	}
	m := broker.Message{Topic: original.Topic, Headers: original.Headers, Value: original.Body}
	_, text, err := decoding.Decode(ctx, decoder, &m)
	switch {
	case decoding.IsUnavailable(err):
		return nil, nil, err
	case text != nil:
		original.Body = text
	case err == nil:
		return preparePlain(peers, original, corrected)
	}

	notes, err = Review(original.Body, corrected)
	if err != nil {
		return nil, nil, err
	}
	m.Value, err = decoding.Encode(ctx, decoder, &m, corrected)
	if err != nil {
		return nil, nil, err
	}
	if !bytes.Equal(m.Value, corrected) {
		notes = append(notes, "Those bytes are encoded with the schema of the present body.")
	}

	// The members take the key from what the value decodes to, which may be spelled otherwise than the file.
	_, text, err = decoding.Decode(ctx, decoder, &m)
	if err != nil {
		return nil, nil, err
	}
	warnings, err := checkIdentity(peers, original, text)
	return m.Value, append(notes, warnings...), err
}

// preparePlain is Prepare for a body that is sent as it is.
func preparePlain(peers []member.Peer, original Original, corrected []byte) (value []byte, notes []string, err error) {
	notes, err = Review(original.Body, corrected)
	if err != nil {
		return nil, nil, err
	}
	warnings, err := checkIdentity(peers, original, corrected)
	return corrected, append(notes, warnings...), err
}

// prepareUndecoded is Prepare without a decoder, which the members may have all the same.
func prepareUndecoded(peers []member.Peer, original Original, corrected []byte) (value []byte, notes []string, err error) {
	decodes := func(p member.Peer) bool { return p.Report != nil && p.Report.Settings.Decodes }
	if isText(original.Body) || !slices.ContainsFunc(peers, decodes) {
		return preparePlain(peers, original, corrected)
	}
	if json.Valid(corrected) {
		return nil, nil, errNoRegistry
	}
	notes, err = Review(original.Body, corrected)
	return corrected, append(notes, "Warning: without --schema-registry, weir has not checked that the corrected body can be decoded, or keeps its key and id."), err
}

func isText(body []byte) bool {
	return utf8.Valid(body) && !bytes.ContainsFunc(body, func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) })
}
