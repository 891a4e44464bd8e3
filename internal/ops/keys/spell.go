package keys

import (
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/parking"
)

const (
	noKey        = "(none)"
	base64Prefix = "base64:"
)

// Spell returns a key as text that survives a terminal, a page and JSON, and that Parse turns back into the same bytes.
// A key that is not such text already is written in base64.
func Spell(key string) string {
	switch {
	case key == "":
		return noKey
	case key == noKey, strings.HasPrefix(key, base64Prefix), strings.TrimSpace(key) != key, plain.Text(key) != key:
		return base64Prefix + base64.StdEncoding.EncodeToString([]byte(key))
	}
	return key
}

// Parse returns the key that Spell has written, or that a user has typed. It cuts a long key as members do.
func Parse(text string) (string, error) {
	key := text
	if text == noKey {
		key = ""
	}
	if encoded, ok := strings.CutPrefix(text, base64Prefix); ok {
		decoded, err := base64.StdEncoding.DecodeString(encoded)
		if err != nil {
			return "", fmt.Errorf("the key %.80q begins with %q, and the rest is not base64; copy it from weir keys list", text, base64Prefix)
		}
		key = string(decoded)
	}
	return key[:min(len(key), parking.MaxName)], nil
}
