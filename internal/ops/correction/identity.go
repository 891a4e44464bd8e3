package correction

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/field"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/base/spell"
	"github.com/weir/weir/internal/member"
)

// maxShownValue is the most characters of a key or an id that an error repeats.
const maxShownValue = 128

// An Original is what is known of the message that is to be corrected.
type Original struct {
	Topic   string
	Body    []byte
	Headers []broker.Header // which may name the schema of Body

	// Key and ID stand in for a Body that is nil. They are as a member reports them, and empty if they are not known.
	Key, ID string
}

// checkIdentity returns an error if the members take the key or the id from the body, and the corrected body is no longer JSON, lacks it
// or has another than the original. It returns a warning for the preview if no running member reports its settings.
func checkIdentity(peers []member.Peer, original Original, corrected []byte) (notes []string, err error) {
	checked, filters := false, false
	for _, p := range peers {
		// A member that has gone may have been replaced for the very reason that its --key was wrong.
		if p.Report == nil || p.Verdict != member.Alive && p.Verdict != member.Suspect {
			continue
		}
		if !slices.ContainsFunc(p.Report.Topics, func(t member.TopicReport) bool { return t.MayCover(original.Topic) }) {
			continue
		}
		checked = true
		filters = filters || p.Report.Settings.Filters
		for _, part := range []identityPart{
			{name: "key", spec: p.Report.Settings.Key, reported: original.Key, normalize: field.Canonical},
			{name: "id", spec: p.Report.Settings.ID, reported: original.ID, normalize: bytes.Clone},
		} {
			if err := part.check(original.Body, corrected); err != nil {
				return nil, err
			}
		}
	}
	if filters {
		notes = append(notes, "The members have a filter. If the corrected body does not match it, the message is not dropped, but fails as invalid.")
	}
	if !checked {
		notes = append(notes, "Warning: no running member reports its --key and --id, so weir has not checked that the corrected body keeps those.")
	}
	return notes, nil
}

// An identityPart is a message's key or its id.
type identityPart struct {
	name      string // also that of its flag
	spec      string
	reported  string
	normalize func([]byte) []byte // gives the form in which members compare it
}

func (p *identityPart) check(original, corrected []byte) error {
	kind, _, _ := strings.Cut(p.spec, ":")
	if !strings.EqualFold(strings.TrimSpace(kind), "json") {
		return nil // no other kind of field is in the body
	}
	take, err := weir.ParseField(p.spec)
	if err != nil {
		return fmt.Errorf("the members' --%s cannot be checked: %w", p.name, err)
	}
	flag := fmt.Sprintf("the members' --%s %s", p.name, plain.Word(p.spec))
	// A field is found without reading the body to its end, so one that is cut short may still have it.
	if wasJSON := original == nil || json.Valid(original); wasJSON {
		if err := json.Unmarshal(corrected, new(json.RawMessage)); err != nil {
			return fmt.Errorf("the corrected body is not valid JSON, which %s needs: %w", flag, err)
		}
	}
	got, err := take(&weir.Message{Value: corrected})
	if err != nil {
		return fmt.Errorf("the corrected body has no %s by %s: %w", p.name, flag, err)
	}

	want, isKnown := p.formerValue(take, original)
	isSame := bytes.Equal(p.normalize(got), p.normalize(want)) || original == nil && isReportedAs(got, p.reported)
	if isSame || !isKnown {
		return nil
	}
	former := p.reported
	if original != nil {
		former = spell.Short(string(want), maxShownValue)
	}
	return fmt.Errorf("the corrected body has the %s %s by %s, and the message has %s",
		p.name, plain.Name(spell.Short(string(got), maxShownValue)), flag, plain.Name(former))
}

// formerValue returns what the message has before the correction. It has nothing if the lack of the field is what is corrected.
func (p *identityPart) formerValue(take weir.Field, original []byte) (value []byte, isKnown bool) {
	if original == nil {
		return []byte(p.reported), p.reported != ""
	}
	value, err := take(&weir.Message{Value: original})
	return value, err == nil
}

// isReportedAs reports whether a member's report may have this spelling for a value.
func isReportedAs(value []byte, reported string) bool {
	name, err := spell.Parse(reported)
	return err == nil && name.Matches(string(value))
}
