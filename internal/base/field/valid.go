package field

import (
	"bytes"
	"encoding/json"

	"github.com/tidwall/gjson"
)

// maxNesting is how deep encoding/json lets arrays and objects nest.
const maxNesting = 10_000

// ValidJSON is json.Valid. gjson is several times as fast, but has no limit on nesting, so it gets only text that has
// too few brackets to pass that of encoding/json.
func ValidJSON(text []byte) bool {
	if len(text) <= maxNesting || bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) <= maxNesting {
		return gjson.ValidBytes(text)
	}
	return json.Valid(text)
}
